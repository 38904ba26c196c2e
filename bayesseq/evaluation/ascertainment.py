"""Each patient's chance of having a known outcome, and what the reader must be told of a design."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayesseq.cohort import Column, Outcome
from bayesseq.cohort.design import Design, kish
from bayesseq.cohort.outcomes.censored import Censored
from bayesseq.cohort.sample import Sample
from bayesseq.cohort.spec import Spec
from bayesseq.evaluation.folds import assign_folds
from bayesseq.evaluation.nuisance import best_logistic, nuisance_features
from bayesseq.evaluation.survival import chance_of_follow_up
from bayesseq.features.basis import Basis
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.messages import counted
from bayesseq.support.notes import Note, apart_from

__all__ = ["ascertained", "design_notes", "with_chances"]

_SMALLEST_LEAF, _MOST_LEAVES = 20, 16
_LEAF_SCALE = 10.0  # times a slope's prior size: a rule for whom to verify is often all or nothing


def ascertained[S: Sample](sample: S, values: Floats, arms: Ints | None = None) -> S:
    """The patients with their chances estimated from complete `values`, and notes on the design."""
    design = with_chances(sample.design, sample.outcome, sample.columns, values, arms)
    notes = (*apart_from("design", sample.notes), *design_notes(sample.spec, design))
    return replace(sample, design=design, notes=notes)


def with_chances(
    design: Design,
    outcome: Outcome,
    columns: Sequence[Column],
    values: Floats,
    arms: Ints | None = None,
) -> Design:
    """Estimate the chance of a known outcome from the columns, in each arm apart."""
    chance, arms = np.ones(len(values)), np.zeros(len(values), int) if arms is None else arms
    for arm in np.unique(arms[~design.known]):
        rows = np.flatnonzero(arms == arm)
        own, weights = outcome.take(rows), design.sampling[rows]
        if isinstance(own, Censored):
            slopes = Basis.fit(columns, values, smooth=True).slopes()
            chance[rows] = chance_of_follow_up(own, slopes.features(values[rows]), weights)
        else:
            chance[rows] = _chance_of_verification(columns, values[rows], own.known, weights)
    return replace(design, chance=chance)


def _chance_of_verification(
    columns: Sequence[Column], values: Floats, known: Bools, weights: Floats
) -> Floats:
    """Smooth in the columns, with steps at a tree's splits if those predict better."""
    from sklearn.tree import DecisionTreeClassifier  # deferred: slow to import

    tree = DecisionTreeClassifier(
        criterion="log_loss",
        min_samples_leaf=_SMALLEST_LEAF,
        max_leaf_nodes=_MOST_LEAVES,
        min_impurity_decrease=np.log2(len(known)) / len(known),  # BIC, at two parameters a split
        random_state=0,
    )
    leaf = tree.fit(values, known).apply(values)
    smooth = nuisance_features(columns, values)
    stepped = np.column_stack([smooth, _LEAF_SCALE * (leaf[:, None] == np.unique(leaf))])
    folds = assign_folds(known, 5, np.random.default_rng(0))
    return best_logistic([smooth, stepped], 1.0 * known, weights, folds)


def design_notes(spec: Spec, design: Design) -> Iterator[Note]:
    """What the results assume, and for whom they hold."""
    patients, unknown = len(design.known), int((~design.known).sum())
    if unknown and spec.time:
        yield Note(
            "design",
            f"Follow-up ended before the horizon of {spec.horizon:g} for {unknown:,} of "
            f"{counted(patients, 'patient')}. The results are corrected for that, assuming that "
            "its ending depended on nothing but the recorded columns.",
        )
    elif unknown:
        yield Note(
            "design",
            f"The outcome is unknown for {unknown:,} of {counted(patients, 'patient')}. The "
            "results are corrected for that, assuming that whose outcome was found out depended on "
            "nothing but the recorded columns.",
        )
    if unseen := int(design.unseen.sum()):
        yield Note(
            "design",
            f"Almost no one with results like those of {counted(unseen, 'patient')} has a known "
            "outcome, so the data cannot show how such patients fare.",
        )
    if design.units is not None:
        yield Note(
            "design",
            f"The rows come from {design.cluster_count:,} clusters of {spec.cluster}. The "
            "intervals allow for that, and are for the average over such clusters, not for any one "
            "of them.",
        )
    elif design.cluster_count:
        yield Note(
            "design",
            f"With only {counted(design.cluster_count, 'site')} in {spec.cluster}, the results "
            "hold for these sites together, and may not at another.",
        )
    if np.ptp(design.sampling):
        yield Note(
            "design",
            f"The patients are weighted by {spec.weight}, which makes them worth about "
            f"{kish(design.sampling):,.0f} of equal weight.",
        )
