"""PyMC models and sampling."""
