"""Every two arms of a trial, compared."""

from itertools import combinations
from typing import Any

from bayesseq.cohort import TableSource, Trial, arm_levels, load_trial
from bayesseq.cohort.reading.labels import label_key
from bayesseq.posterior.fitting import sampled_fit
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.treatment.fit import TrialFit

__all__ = ["fit_pairs"]


def fit_pairs(trial: Trial, data: TableSource, **options: Any) -> dict[tuple[str, str], TrialFit]:
    """Fit every pair of a trial's arms, with the `options` of `fit`.

    Returns
    -------
    dict
        Fits by (treatment, control). The trial's own `control` and `treatment` keep their roles
        wherever they appear; otherwise the arm that sorts first is the control. With `arms`, the
        pairs are of those, and the earlier is the control.
    """
    table = trial.read(data)
    role = {
        label_key(a): r for a, r in ((trial.control, -1), (trial.treatment, 1)) if a is not None
    }
    arms = sorted(arm_levels(trial, table), key=lambda arm: role.get(label_key(arm), 0))
    arms = list(load_trial(trial, table).arm_labels) if trial.arms else arms
    if len(arms) < 2:
        raise InputError(f"Column {quoted(trial.arm)} must have at least two arms.")
    if len(arms) > 2 and trial.propensity not in (None, "estimate"):
        raise InputError(
            'One propensity cannot serve several pairs. Leave it out, set it to "estimate", '
            "or fit each pair with its own."
        )
    return {
        (treatment, control): sampled_fit(
            TrialFit,
            trial.model_copy(update={"treatment": treatment, "control": control, "arms": None}),
            table,
            **options,
        )
        for control, treatment in combinations(arms, 2)
    }
