"""From a trial to a treatment rule: the fit, each draw's own rule, and the one to adopt."""

from bayesseq.treatment.fit import TrialFit
from bayesseq.treatment.fitting import build_trial_model, fit_pairs, fit_trial, trial_from_draws

__all__ = ["TrialFit", "build_trial_model", "fit_pairs", "fit_trial", "trial_from_draws"]
