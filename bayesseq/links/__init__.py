"""PyMC models and sampling. `design` and `laplace` are plain NumPy and import no PyMC."""
