"""What a protocol's assurance assumes about unknown outcomes, and how much rests on it."""

from collections.abc import Iterator

import numpy as np

from bayesseq.evaluation.paths import Paths, safe_action
from bayesseq.sequential.performance import bootstrap, unseen_lapse
from bayesseq.sequential.risk import RiskDraws
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.notes import Note, about

__all__ = ["assumption_notes"]

_RATIOS = np.arange(11, 101) / 10


def assumption_notes(risk: RiskDraws, held_out: Paths, assurance: float) -> Iterator[Note]:
    """The design's notes, and the tipping point of a rule that can lapse."""
    cohort, target = risk.cohort, risk.cohort.study.target
    yield from about("design", cohort.notes)
    bold = held_out.action != safe_action(target)
    if cohort.design.unseen.any():
        verdict = "ruled out" if target.rules_out else "referred"
        yield Note(
            "design",
            f"For the assurance, each of those who is {verdict} counts as a wrong verdict. In the "
            "other figures, the model stands in for their outcomes.",
        )
    if cohort.design.known.all() or not bold.any():
        return
    chances = _chances_if_commoner(risk, bold)
    subject = "the condition" if target.rules_out else "being free of the condition"
    among = "as common in those whose outcome is unknown as in others with the same results"
    fails, missed = (_RATIOS[chances < least] for least in (assurance, 0.5))
    if not len(fails):
        text = f"The assurance holds even if {subject} is {_RATIOS[-1]:g} times {among}."
    else:
        worse = (
            f"; at {missed[0]:g} times, the target is probably missed"
            if len(missed) and assurance > 0.5
            else ""
        )
        text = f"The assurance fails if {subject} is {fails[0]:g} times {among}{worse}."
    yield Note("design", text)


def _chances_if_commoner(risk: RiskDraws, bold: Bools) -> Floats:
    """The outcomes' chance of the target, were the guarded class commoner among the unknown."""
    cohort, target, tables = risk.cohort, risk.cohort.study.target, len(risk.tables)
    design, guarded = cohort.design, cohort.outcome.values == target.guarded
    parts = guarded, guarded * (design.inverse - 1), ~design.known & ~design.unseen
    columns = [np.tile(part, tables) * side for side in (bold, ~bold) for part in parts]
    *shares, unseen = bootstrap(risk, [*columns, bold & np.tile(design.unseen, tables)]).T
    seen, inferred, unknown = np.reshape(shares, (2, 3, 1, -1)).swapaxes(0, 1)
    ratio = _RATIOS[:, None]
    wrong, right = seen + np.minimum(ratio * inferred, np.maximum(unknown, inferred))
    # The half lapse that no one saw is among the unknown as often as the guarded are.
    hidden = 1 + (ratio - 1) * inferred.sum(axis=0) / (seen + inferred).sum(axis=0)
    half = hidden * unseen_lapse(risk, guarded, risk.count)
    total = wrong + right
    return np.mean(wrong + unseen + half * total <= target.allowance * (1 + half) * total, axis=1)
