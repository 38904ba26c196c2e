"""Choosing the one protocol to adopt."""
