"""Which patients are independent: bootstrap weights, folds and the effective size."""

from dataclasses import dataclass

import numpy as np

from bayesseq.cohort.sample import Sample
from bayesseq.evaluation.folds import assign_folds
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = ["Resampling"]


@dataclass(frozen=True, eq=False)
class Resampling:
    """Resamples a cohort patient by patient. Every random number follows from the `seed`."""

    cohort: Sample
    seed: int

    @property
    def effective_size(self) -> float:
        """The number of patients that the weighted cohort is worth."""
        return self.effective_size_of(np.ones(len(self.cohort), dtype=bool))

    def effective_size_of(self, members: Bools) -> float:
        """The number of patients that some of them are worth."""
        weights = self.cohort.weights[members]
        return float(weights.sum() ** 2 / (weights**2).sum())

    def bootstrap(self, chain: Ints, draw: Ints) -> Floats:
        """Bayesian-bootstrap weights, (draw, patient), that sum to 1.

        Each row is a function of seed, chain and draw alone.
        """
        from bayesseq.evaluation.uniforms import uniforms  # applying a rule needs no numba

        weights = np.log(uniforms(self.seed, chain, draw, len(self.cohort)))
        for group in self.cohort.fixed_shares:
            share = self.cohort.weights[group].sum()
            weights[:, group] *= share / weights[:, group].sum(axis=1, keepdims=True)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def folds(self, side: Bools, count: int, stream: int = 0) -> Ints:
        """Number folds that share each `side` evenly. Each use has its own `stream`."""
        return assign_folds(side, count, np.random.default_rng([self.seed, stream]))
