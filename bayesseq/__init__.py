"""Posterior distributions over sequential testing protocols and treatment rules."""

import lazy_loader

from bayesseq.support.version import VERSION

__version__ = VERSION

# The public names are listed, with their types, in __init__.pyi. Each loads on first use, so that
# applying a saved rule never imports PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
