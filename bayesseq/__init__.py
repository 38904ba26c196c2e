"""Posterior distributions over sequential testing protocols and treatment rules."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that applying a saved protocol never imports PyMC.
_HOMES = {
    "InputError": "errors",
    "ConvergenceWarning": "errors",
    "Step": "cohort",
    "Study": "cohort",
    "Trial": "cohort",
    "fit": "fitting",
    "build_model": "fitting",
    "from_draws": "fitting",
    "load": "storage",
    "Fit": "sequential.fit",
    "Protocol": "rules.protocol",
    "practice": "rules.practice",
    "TrialFit": "treatment",
    "TreatmentRule": "rules.treatment",
    "cross_validate": "validation",
    "fit_pairs": "treatment",
}
_MODULES = {
    "plots": "report.plots",
    "report": "report",
    "baselines": "baselines",
    "synthetic": "cohort.synthetic",
}

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
