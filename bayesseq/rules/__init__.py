"""Adopted protocols and rules: deciding, evaluating and saving, without PyMC."""
