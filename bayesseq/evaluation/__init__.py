"""Decisions and outcomes in, rates with intervals out."""
