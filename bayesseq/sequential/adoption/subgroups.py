"""Who a protocol misses: its results by the levels or thirds of each early column."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
from scipy.special import betainc

from bayesseq.cohort import Column
from bayesseq.cohort.columns import shown
from bayesseq.cohort.goals import Target
from bayesseq.evaluation.paths import REFER, Paths, safe_action
from bayesseq.evaluation.rates import jeffreys
from bayesseq.evaluation.resampling import effective_counts
from bayesseq.rules.protocol_definition import Counts, Subgroup
from bayesseq.rules.stages.stage import End, Span
from bayesseq.rules.words.regions import values_in_words
from bayesseq.sequential.adoption.learner import round_cuts
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.risk import RiskDraws
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.disclosure import pooled
from bayesseq.support.messages import counted, listing, quoted
from bayesseq.support.notes import Note

__all__ = ["counts_among", "subgroup_notes", "subgroups"]

_FAR = 0.1  # beyond the allowance of lapses
_CREDIBLE = 0.1  # the chance that a group only just that far would look so far
_FALSE_ALARM = 0.05  # the most that a cohort risks of a name when every group meets the target
_MOST_NAMED = 3


def counts_among(risk: RiskDraws, referred: Bools, members: Bools | bool = True) -> Counts:
    """The two-by-two table of some rows, averaged over the completed tables."""
    cohort, tables = risk.cohort, len(risk.tables)
    design = cohort.design.take(np.tile(np.arange(len(cohort)), tables)).calibrated(referred)
    cells = [
        effective_counts(design, np.tile(who, tables) & members, referred, tables).round(6)
        for who in (cohort.cases, cohort.controls)
    ]
    return Counts(**dict(zip(Counts.model_fields, np.ravel(cells).tolist(), strict=True)))


def subgroups(pathway: Pathway, held_out: Paths) -> tuple[Subgroup, ...]:
    """The groups of each column that is known before the last step.

    Only step 1's can be `flagged`: later columns are the results that the patients were sent for.
    Where step 1 is a lone column, the protocol's own words show what it does to a marker's low
    values, or to a level that it decides there, so those are not flagged either.
    """
    study, risk, target = pathway.study, pathway.risk, pathway.study.target
    cases, referred = np.tile(risk.cohort.cases, len(risk.tables)), held_out.action == REFER
    first, found, judged = study.step_columns[0], [], []
    decided_first = (held_out.step == 0) & (held_out.action != safe_action(target))
    for at in chain(*(study.step_columns[:-1] or study.step_columns)):
        column = risk.cohort.columns[pathway.positions[at]]
        groups = list(
            _groups(shown(study, column), pathway.subsets.values[:, pathway.positions[at]])
        )
        for joined in pooled([members.sum() / len(risk.tables) for _, members in groups]):
            name = " or ".join(groups[each][0] for each in joined)
            members = np.any([groups[each][1] for each in joined], axis=0)
            patients, sick = (round(w.sum() / len(risk.tables)) for w in (members, members & cases))
            floor = study.floors.get(at)
            found.append(
                Subgroup(
                    column=column.name,
                    group=name,
                    patients=patients,
                    cases=sick,
                    counts=counts_among(risk, referred, members),
                    floor=floor,
                )
            )
            in_the_words = len(first) == 1 and (not column.levels or decided_first[members].all())
            if at in first and floor is None and not in_the_words:
                judged.append(found[-1])
    flagged = [
        each
        for each in judged
        if _p_value(each.counts, target, _FAR) < _CREDIBLE
        and _p_value(each.counts, target, 0.0) < _FALSE_ALARM / len(judged)
    ]
    return tuple(each.model_copy(update={"flagged": each in flagged}) for each in found)


def subgroup_notes(found: Sequence[Subgroup], pathway: Pathway) -> Iterator[Note]:
    """Name the groups that are most surely far from the target, and what would protect them."""
    study, target = pathway.study, pathway.study.target
    flagged = sorted(
        (g for g in found if g.flagged), key=lambda g: _p_value(g.counts, target, _FAR)
    )
    columns = {column.name: column for column in pathway.risk.cohort.columns}
    for each in flagged[:_MOST_NAMED]:
        right, wrong = _right_and_wrong(each.counts, target)
        rate = "{:.0%} ({:.0%} to {:.0%})".format(
            *jeffreys(*((right, wrong) if target.rules_out else (wrong, right)))
        )
        lapses = "the equivalent of " * (not pathway.risk.cohort.design.by_head)
        lapses += f"{wrong:,.0f} of {right + wrong:,.0f}"
        if not target.rules_out:
            what = f"the false-positive rate is {rate}: {lapses} controls were referred"
            remedy = f"To protect them, set refer=False on {study.steps[0].name}."
        else:
            what = f"sensitivity is only {rate}: {lapses} cases were missed"
            floor = f"{max(1 - target.allowance - _FAR, _FAR):.2g}"
            name = each.column if columns[each.column].levels else f"{each.column}_band"
            banding = (
                ""
                if columns[each.column].levels
                else f"add bands of it to {study.steps[0].name} as a column, and "
            )
            remedy = f"To protect them, {banding}set min_tpr_by={{{quoted(name)}: {floor}}}."
        yield Note(
            "subgroup", f"Where {study.name_of(each.column)} is {each.group}, {what}. {remedy}"
        )
    if more := len(flagged[_MOST_NAMED:]):
        others = listing(list(dict.fromkeys(each.column for each in flagged[_MOST_NAMED:])))
        yield Note("subgroup", f"The same holds for {counted(more, 'more group')}, of {others}.")


def _groups(column: Column, values: Floats) -> Iterator[tuple[str, Bools]]:
    """Each level; or each third, between round cut-offs."""
    for code, level in enumerate(column.levels):
        yield level, values == code
    cuts = round_cuts(values, np.ones(len(values)), 30)
    if column.levels or not len(cuts):
        return
    below = np.searchsorted(np.sort(values), cuts) / len(values)
    edges = np.unique([-np.inf, *(cuts[np.abs(below - k / 3).argmin()] for k in (1, 2)), np.inf])
    for low, high in pairwise(edges.tolist()):
        span = Span(column.name, End(low, included=True), End(high))
        yield values_in_words(span), (values >= low) & (values < high)


def _right_and_wrong(counts: Counts, target: Target) -> tuple[float, float]:
    return (
        (counts.caught, counts.missed)
        if target.rules_out
        else (counts.cleared, counts.false_alarms)
    )


def _p_value(counts: Counts, target: Target, beyond: float) -> float:
    """The chance of so many lapses or more, were their share this far `beyond` the allowance."""
    right, wrong = _right_and_wrong(counts, target)
    return float(betainc(wrong, right + 1, min(target.allowance + beyond, 1))) if wrong else 1.0
