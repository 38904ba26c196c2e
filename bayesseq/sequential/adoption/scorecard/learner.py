"""A protocol for use on paper: one rounded linear score at each step, and round cut-offs.

The scores are fixed first, from the posterior-mean risk. Their cut-offs then come from the same
search as the full protocol's, and every candidate is rounded before it is judged, so the limits and
the assurance are those of the card as printed.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from bayesseq.evaluation.paths import TEST, Paths
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Price, Request
from bayesseq.rules.stages.bands import Bands
from bayesseq.rules.stages.points import Card, CardStage
from bayesseq.rules.stages.risk import Strata
from bayesseq.sequential.adoption.adopt import adopt, as_protocol, family_for
from bayesseq.sequential.adoption.assurance import assured_rule
from bayesseq.sequential.adoption.candidates import AllBands, Candidate, Family
from bayesseq.sequential.adoption.scorecard.points import calibrated, round_cut, round_points
from bayesseq.sequential.adoption.scorecard.scores import linear_scores
from bayesseq.sequential.pathway import Pathway, Scored
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.formats import amount
from bayesseq.support.logistic import probability
from bayesseq.support.notes import Note

__all__ = ["CardPathway", "adopt_scorecard"]

_POOR = 0.05  # a loss of accuracy beyond which the reader is sent back to the full protocol


class CardPathway(Pathway):
    """The study's steps, with a card's score standing in for the risk at each."""

    def __init__(self, full: Pathway, request: Request) -> None:
        super().__init__(full.subsets, [[step] for step in range(len(full.costs))])
        values, weights = self.subsets.values, self.subsets.weights
        self.cards: list[Card] = []
        self._scored: list[Scored] = []
        self._sorted: list[Floats] = []
        for linear, exact in zip(linear_scores(full, request), full.scored, strict=True):
            points, worth = round_points(linear, values)
            card = calibrated(points, values, probability(exact.log_odds), weights)
            scores = card(values)
            # Left out, a patient moves as far as under the score of every column. That is further
            # than under the columns kept, and so also allows for their having been chosen.
            held_out = scores + linear.shift / worth * bool(card.points)
            self.cards.append(card)
            self._sorted.append(np.sort(scores))
            self._scored.append(Scored(exact.score, *map(card.to_log_odds, (scores, held_out))))

    @cached_property
    def scored(self) -> list[Scored]:
        """Each card's log-odds."""
        return self._scored

    @cached_property
    def _atoms(self) -> list[Ints]:
        """Histories with the same score are one state, since no cut-off can part them."""
        discrete = self._scored[: len(super()._atoms)]
        return [np.unique(scored.log_odds, return_inverse=True)[1] for scored in discrete]

    @cached_property
    def strata(self) -> list[Strata | None]:
        """A card has no subgroups."""
        return [None] * len(self.known)

    def stages(self, bands: AllBands) -> list[CardStage]:
        """Bands on the log-odds, rounded into bands on the scores."""
        stages: list[CardStage] = []
        for card, scores, (exact,) in zip(self.cards, self._sorted, bands, strict=True):
            cuts = [round_cut(card, cut, scores) for cut in exact.cuts]
            rounded = _occupied(exact, np.maximum.accumulate(cuts), scores)
            idle = not rounded.cuts and not any(rounded.tested)
            stages.append(CardStage(card=Card() if idle else card, bands=rounded))
            if TEST not in rounded.actions and not any(rounded.tested):
                break
        # Steps that nobody reaches ask for nothing.
        unreached = CardStage(card=Card(), bands=Bands(cuts=(), actions=rounded.actions[-1:]))
        return stages + [unreached] * (len(bands) - len(stages))

    def on_log_odds(self, stages: Sequence[CardStage]) -> AllBands:
        """Bands that part the patients as the stages do, with each cut in the middle of its gap."""
        bands = []
        for stage, card, scores in zip(stages, self.cards, self._sorted, strict=True):
            above = np.searchsorted(scores, stage.bands.cuts).clip(1, len(scores) - 1)
            cuts = card.to_log_odds((scores[above - 1] + scores[above]) / 2)
            bands.append((stage.bands.model_copy(update={"cuts": tuple(cuts)}),))
        return tuple(bands)

    def held_out_paths(self, protocol: Protocol) -> Paths | None:
        """The cohort's leave-one-out paths, if the protocol is a scorecard with these scores."""
        stages = protocol.definition.stages
        own = [
            stage
            for stage, card in zip(stages, self.cards, strict=True)
            if isinstance(stage, CardStage) and stage.card.points in (card.points, ())
        ]
        if len(own) != len(self.cards):
            return None
        return family_for(self, Request()).follow(self.on_log_odds(own)).paths


class _CardFamily(Family):
    """Rules that are rounded before any patient is sent through them."""

    pathway: CardPathway

    def follow(self, bands: AllBands) -> Candidate:
        rounded = self.pathway.on_log_odds(self.pathway.stages(bands))
        return super().follow(rounded)._replace(bands=bands)


def adopt_scorecard(pathway: Pathway, request: Request, convergence: Convergence) -> Protocol:
    """The boldest assured scorecard, and its price against the full protocol."""
    full = adopt(pathway, request.model_copy(update={"form": "full"}), convergence)
    cards = CardPathway(pathway, request)
    plain = family_for(cards, request)
    family = _CardFamily(cards, plain.limit, plain.within, plain.lottery)
    chosen = assured_rule(family, cards.risk, family.problem, request.assurance)
    if family.excess(chosen.rule):
        raise InputError(
            f"With referrals counted, no scorecard meets the target within a budget of "
            f'{request.budget:g}. Raise the budget, or use form="full", which does.'
        )
    stages = cards.stages(chosen.rule.bands)
    card = as_protocol(cards.risk, stages, chosen, request, convergence, ()).definition
    differences = {
        name: np.subtract(card.draws[name], full.definition.draws[name]).round(6)
        for name in Price.model_fields
    }
    notes = (*card.notes, *_price_notes(differences, family.problem.target.rules_out))
    price = Price.model_validate({name: draws.tolist() for name, draws in differences.items()})
    return Protocol(card.model_copy(update={"notes": notes, "price": price}))


def _occupied(bands: Bands, cuts: Floats, scores: Floats) -> Bands:
    """The bands at new `cuts`, less any that hold none of the sorted `scores`."""
    sizes = np.diff([0, *np.searchsorted(scores, cuts), len(scores)])
    kept: list[int] = []
    for band in np.flatnonzero(sizes).tolist():
        if not kept or bands.regions(band) != bands.regions(kept[-1]):
            kept.append(band)
    return Bands(
        cuts=tuple(cuts[band - 1] for band in kept[1:]),
        actions=tuple(bands.actions[band] for band in kept),
        tested=tuple(bands.tested[band] for band in kept if bands.tested),
    )


def _price_notes(differences: dict[str, Floats], rules_out: bool) -> Iterator[Note]:
    def points(name: str) -> str:
        return f"{100 * differences[name].mean():+z.1f} points"

    cost = float(differences["expected_cost"].mean())
    yield Note(
        "price",
        f"Against the full protocol, the scorecard changes the false-positive rate by "
        f"{points('fpr')} and sensitivity by {points('tpr')}, and costs {amount(abs(cost))} "
        f"{'less' if cost < 0 else 'more'} a patient. Its limits and assurance were checked after "
        "rounding.",
    )
    if (differences["fpr"] if rules_out else -differences["tpr"]).mean() > _POOR:
        yield Note(
            "form", "Linear scores lose much here. Prefer the full protocol wherever it can be run."
        )
