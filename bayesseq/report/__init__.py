"""The HTML report, its tables and its plots. ``bayesseq.report(fit, path)`` writes the page."""

import sys
from types import ModuleType

from bayesseq.report.page import Report, report

__all__ = ["Report", "report"]


class _CallablePackage(ModuleType):
    """Importing any part of this package binds it to ``bayesseq.report``, so it takes the call."""

    __call__ = staticmethod(report)


sys.modules[__name__].__class__ = _CallablePackage
__doc__ = report.__doc__ or ""
