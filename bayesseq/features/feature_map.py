"""A basis rotated into blocks of independent coefficients, one prior scale to a block.

A Gaussian process written in cosines has many nearly collinear terms. Keeping the leading
principal components of each block's prior, after removing what simpler blocks explain, gives the
same process at a fraction of the size and lets each scale speak of its own part alone.
"""

from typing import Literal, NamedTuple

import numpy as np

from bayesseq.features.basis import Basis, TermKind
from bayesseq.features.link_curve import ORDERS, LinkCurve
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.subsamples import some_rows

__all__ = ["Block", "FeatureMap", "map_features"]

_MOST_ROWS = 5000  # enough to find the principal components


class Block(NamedTuple):
    """A column's slopes or curve, or else, with `column` -1, the interactions or the link."""

    kind: TermKind | Literal["link"]
    column: int


class FeatureMap(NamedTuple):
    """Features ``basis.features(values) @ rotation - offset``.

    With independent coefficients of standard deviation ``scale * amplitude``, a smooth or joint
    block adds variance ``scale**2`` to the predictor, averaged over patients.
    """

    basis: Basis
    rotation: Floats  # (term, feature)
    offset: Floats  # (feature,)
    amplitude: Floats  # (feature,)
    block: Ints  # (feature,), positions in `blocks`
    blocks: tuple[Block, ...]
    curve: LinkCurve | None = None

    def matrix(self, values: Floats) -> Floats:
        """The features, (patient, feature), centred and of about unit variance."""
        matrix = self.basis.combine(values, self.rotation)
        matrix -= self.offset
        return self.curve.extend(matrix) if self.curve else matrix

    def with_ones(self, values: Floats) -> Floats:
        """The `matrix`, and last a column of ones for the intercept."""
        return np.column_stack([self.matrix(values), np.ones(len(values))])

    def with_curve(self, curve: LinkCurve) -> "FeatureMap":
        """The map with a last block for the link's shape. Its predictor has no `on_terms`."""
        return self._replace(
            amplitude=np.append(self.amplitude, 1 / ORDERS),
            block=np.append(self.block, [len(self.blocks)] * len(ORDERS)),
            blocks=(*self.blocks, Block("link", -1)),
            curve=curve,
        )

    def on_terms(self, intercept: float, coefficients: Floats) -> tuple[float, Floats]:
        """The intercept and coefficients of the same predictor on the basis' own terms."""
        return float(intercept - self.offset @ coefficients), self.rotation @ coefficients

    def kinds(self) -> np.ndarray:
        """The kind of each feature's block."""
        return np.array([block.kind for block in self.blocks], dtype=str)[self.block]

    def names(self) -> list[str]:
        """A label for each feature."""
        slopes = iter(self.basis.names())
        names = []
        for position, block in enumerate(self.blocks):
            subject = self.basis.columns[block.column].name if block.column >= 0 else block.kind
            for number in range(1, np.count_nonzero(self.block == position) + 1):
                names.append(next(slopes) if block.kind == "linear" else f"{subject} (GP {number})")
        return names


def map_features(basis: Basis, values: Floats, *, curve_rank: int | None = None) -> FeatureMap:
    """Rotate a basis on complete `values`.

    The number of features depends on the terms and only coarsely on the number of patients, so
    that one compiled model serves the folds of a cohort. `curve_rank` is the number of features
    for each column's curve; by default it falls as the columns grow many.
    """
    raw = basis.features(values[some_rows(len(values), _MOST_ROWS)])
    means = raw.mean(axis=0)
    raw = raw - means
    amplitudes = basis.amplitudes()
    members: dict[Block, list[int]] = {}
    for at, (term, kind) in enumerate(zip(basis.terms, basis.kinds(), strict=True)):
        members.setdefault(Block(kind, -1 if kind == "joint" else term[0].column), []).append(at)
    curves = sum(block.kind == "smooth" for block in members)
    curve_rank = curve_rank or (6 if curves <= 6 else 4 if curves <= 20 else 2)

    identity = np.eye(len(basis.terms))
    parts: dict[Block, tuple[Floats, Floats]] = {}
    for block, terms in members.items():
        if block.kind == "linear":
            parts[block] = identity[:, terms], np.ones(len(terms))
            continue
        involved = {factor.column for at in terms for factor in basis.terms[at]}
        simpler = [
            rotation if other.kind == "linear" else rotation[:, :2]
            for other, (rotation, _) in parts.items()
            if other.column in involved
        ]
        rank = curve_rank if block.kind == "smooth" else 32 if len(values) < 2000 else 96
        weighted = identity[:, terms] * amplitudes[terms]
        parts[block] = _components(raw, weighted, np.hstack(simpler), rank)

    rotation = np.hstack([identity[:, :0], *(part for part, _ in parts.values())])
    amplitude = np.concatenate([np.empty(0), *(part for _, part in parts.values())])
    sizes = np.array([len(part) for _, part in parts.values()], dtype=int)
    block_of = np.repeat(np.arange(len(parts)), sizes)
    return FeatureMap(basis, rotation, means @ rotation, amplitude, block_of, tuple(parts))


def _components(raw: Floats, terms: Floats, simpler: Floats, rank: int) -> tuple[Floats, Floats]:
    """Principal components of ``raw @ terms`` beside ``raw @ simpler``, and their amplitudes."""
    terms = terms - simpler @ np.linalg.lstsq(raw @ simpler, raw @ terms, rcond=1e-6)[0]
    features = raw @ terms
    variances, directions = np.linalg.eigh(features.T @ features / len(raw))
    variances, directions = variances[::-1][:rank], directions[:, ::-1][:, :rank]
    directions = directions * np.sign(
        directions[np.abs(directions).argmax(axis=0), range(len(variances))]
    )
    # Directions that the data do not span stay, as zero features, to keep the model's shape.
    spanned = variances > max(1e-7 * variances[0], 1e-12)
    spreads = np.sqrt(np.where(spanned, variances, 1.0))
    amplitude = np.where(spanned, spreads / np.sqrt(variances[spanned].sum() or 1.0), 1.0)
    return terms @ directions * (spanned / spreads), amplitude
