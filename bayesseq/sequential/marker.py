"""Step 1's cut-offs in the units of its marker."""

from typing import NamedTuple

import numpy as np

from bayesseq.sequential.projection import Projection
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.compiled import kernel

__all__ = ["Marker", "marker_of"]

_POINTS = 129


class Marker(NamedTuple):
    """Even quantiles of the marker, from its low-risk end, and step 1's features at them."""

    values: Floats
    features: Floats

    def locate(self, coefficients: Floats, cuts: Floats) -> tuple[Floats, Bools]:
        """Marker values for `cuts` on the log-odds, (draw, cut), and which are inexact.

        Where risk is not monotone in the marker, the value marks off the same share of patients.
        """
        curves = coefficients @ self.features.T
        return _locate(curves, np.sort(curves, axis=1), self.values, np.ascontiguousarray(cuts))


def marker_of(projection: Projection, marker: Floats, log_odds: Floats) -> Marker:
    """Tabulate the first column, whose values `marker` have the mean risks `log_odds`."""
    values = np.quantile(marker, np.linspace(0, 1, _POINTS))
    if (np.argsort(np.argsort(marker)) - (len(marker) - 1) / 2) @ log_odds < 0:
        values = values[::-1].copy()
    features = projection.feature_map.matrix(values[:, None])
    return Marker(values, np.column_stack([features, np.ones(_POINTS)]))


@kernel
def _locate(curves: Floats, ordered: Floats, values: Floats, cuts: Floats) -> tuple[Floats, Bools]:
    located, inexact = np.empty(cuts.shape), np.empty(cuts.shape, dtype=np.bool_)
    for draw in range(len(cuts)):
        for at in range(cuts.shape[1]):
            cut, below, misplaced = cuts[draw, at], 0, 0
            for point in range(len(values)):
                below += ordered[draw, point] < cut
                misplaced += (ordered[draw, point] < cut) != (curves[draw, point] < cut)
            inexact[draw, at] = misplaced > 2
            if below in (0, len(values)):
                located[draw, at] = values[-1] if below else values[0]
                continue
            left, right = ordered[draw, below - 1], ordered[draw, below]
            width = values[below] - values[below - 1]
            located[draw, at] = values[below - 1] + width * (cut - left) / (right - left)
    return located, inexact
