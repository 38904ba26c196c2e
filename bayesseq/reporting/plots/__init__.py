"""Plots. Each function draws on `ax`, or on a new figure, and returns the axes."""

from bayesseq.reporting.plots.fronts import front, reach_surface, thresholds
from bayesseq.reporting.plots.owl import effect, owl_boundary, owl_coefficients
from bayesseq.reporting.plots.pathways import actions, flow
from bayesseq.reporting.plots.planning import plan
from bayesseq.reporting.plots.risks import calibration, decision_curve
from bayesseq.reporting.plots.trials import benefit_front, observed_effect, subgroups

__all__ = [
    "actions",
    "benefit_front",
    "calibration",
    "decision_curve",
    "effect",
    "flow",
    "front",
    "observed_effect",
    "owl_boundary",
    "owl_coefficients",
    "plan",
    "reach_surface",
    "subgroups",
    "thresholds",
]
