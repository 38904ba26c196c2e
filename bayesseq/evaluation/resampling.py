"""Which patients are independent: bootstrap weights, folds and the effective size."""

from dataclasses import dataclass

import numpy as np

from bayesseq.cohort.design import Design, kish
from bayesseq.cohort.sample import Sample
from bayesseq.evaluation.folds import assign_folds
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = ["Resampling", "effective_counts", "mean_and_error"]


@dataclass(frozen=True, eq=False)
class Resampling:
    """Resamples patients, or whole clusters. Every random number follows from the `seed`."""

    cohort: Sample
    seed: int

    @property
    def effective_size(self) -> float:
        """The number of patients that the weighted cohort is worth."""
        return kish(self.cohort.weights)

    def outcomes_among(self, members: Bools) -> float:
        """How many outcomes some patients are worth. A cluster that shares one counts once."""
        design = self.cohort.design
        weights = design.counted * members
        return kish(design.totals(weights) if self.cohort.outcome_is_shared else weights)

    def bootstrap(self, chain: Ints, draw: Ints) -> Floats:
        """Bayesian-bootstrap weights, (draw, patient), that sum to 1.

        Each row is a function of seed, chain and draw alone.
        """
        from bayesseq.evaluation.uniforms import uniforms  # applying a rule needs no numba

        design = self.cohort.design
        if design.units is None:
            weights = np.log(uniforms(self.seed, chain, draw, len(self.cohort)))
        else:
            # The power gives a mean of G clusters the variance of Student's t, which is larger.
            count = design.cluster_count
            power = 1 + np.log((count - 2) / (count - 4))
            weights = ((-np.log(uniforms(self.seed, chain, draw, count))) ** power)[:, design.units]
        if self.cohort.spec.weight:
            weights *= design.sampling
        for group in self.cohort.fixed_shares:
            share = self.cohort.weights[group].sum()
            weights[:, group] *= share / weights[:, group].sum(axis=1, keepdims=True)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def folds(self, arm: Ints, count: int, stream: int = 0) -> Ints:
        """Number folds of whole units that share each `arm` evenly. Each use has its `stream`."""
        design, rng = self.cohort.design, np.random.default_rng([self.seed, stream])
        if design.units is None:
            return assign_folds(arm, count, rng)
        had = arm == np.arange(arm.max() + 1)[:, None]
        favoured = np.argmax([design.totals(each - each.mean()) for each in had], axis=0)
        return assign_folds(favoured, count, rng)[design.units]


def mean_and_error(values: Floats, design: Design) -> tuple[float, float]:
    """A weighted mean of the patients' values, and its standard error."""
    mean = np.average(values, weights=design.sampling)
    totals = design.totals(design.sampling * (values - mean)) / design.sampling.sum()
    return float(mean), float(np.sqrt(totals @ totals * len(totals) / max(len(totals) - 1, 1)))


def effective_counts(design: Design, among: Bools, hit: Bools, repeats: int = 1) -> Floats:
    """The numbers of independent, equal patients, hit and not, that those `among` are worth.

    Their share is the weighted one. They are no more than Kish's number, nor than gives that share
    the variance that it shows between units. Each patient has `repeats` rows.
    """
    weights = design.counted * among
    if not (total := weights.sum()):
        return np.zeros(2)
    share, size = weights[hit].sum() / total, kish(weights) / repeats
    if design.units is not None and not 0 < share < 1:
        size = kish(design.totals(weights))
    elif not design.by_head and 0 < share < 1:
        variance = (design.totals(weights * (hit - share) / total) ** 2).sum()
        units = design.cluster_count
        variance *= repeats if design.units is None else units / (units - 3)
        size = min(size, float(share * (1 - share) / (variance or 1e-300)))
    return size * np.array([share, 1 - share])
