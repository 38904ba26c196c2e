"""How fixed rules perform. It rests on the observed outcomes, and not on the model."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple
from zlib import crc32

import numpy as np

from bayesseq.cohort import Study
from bayesseq.cohort.design import kish
from bayesseq.evaluation.counts import per_thousand
from bayesseq.evaluation.paths import REFER, RULE_OUT, Paths
from bayesseq.posterior.draws import Arrays
from bayesseq.sequential.risk import RiskDraws
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["Followed", "bootstrap", "exits", "measures", "unseen_lapse"]


class Followed(NamedTuple):
    """The paths of a fit's patients through a rule whose steps and costs are those of `study`.

    The `delivered` paths give the cost. The `held_out` ones, on which each patient is scored as
    if the rule had been learnt without them, give the accuracy, less the `optimism` of the TPR and
    the FPR if the rule's order was chosen as the best of several.
    """

    study: Study
    delivered: Paths
    held_out: Paths
    optimism: tuple[float, float] = (0.0, 0.0)


def measures(risk: RiskDraws, rules: Sequence[Followed]) -> list[dict[str, Floats]]:
    """Each rule's measures by draw: a Bayesian bootstrap of the outcomes, shared by the rules.

    Each cell of a rule's two-by-two table gets half an unseen patient, so that a rate with few or
    no lapses is not taken for certain. A predictive value is 1 if no one gets that verdict.
    """
    verdicts = [rule.held_out.action == REFER for rule in rules]
    spending = [
        part
        for study, delivered, *_ in rules
        for part in (
            delivered.action == REFER,
            *(delivered.step >= t for t in range(1, len(study.steps))),
        )
    ]
    tables, spent = _two_by_two(risk, verdicts, spending)
    shares, cohort = iter(spent), risk.cohort
    sizes = [risk.resampling.outcomes_among(who) for who in (cohort.cases, cohort.controls)]
    seen = np.random.default_rng([risk.seed, 1]).gamma(
        np.array(sizes)[:, None], size=(2, risk.count)
    )

    results = []
    for (study, delivered, held_out, optimism), table in zip(rules, tables, strict=True):
        prevalence, rates = table[:, 0].sum(axis=0), table[0] / table.sum(axis=0)
        sent = next(shares)
        reach = np.array([next(shares) for _ in study.steps[1:]]).reshape(-1, risk.count).T
        if np.ptp(held_out.action):
            # Seeded by the rule, so that it has the same figures wherever it appears.
            rng = np.random.default_rng([risk.seed, 1, crc32(held_out.action.tobytes())])
            yes, no = rng.gamma(0.5, size=(2, *seen.shape)) * _typical_weights(risk, held_out)
            rates = (seen * rates + yes) / (seen + yes + no)
            rates += _shared_error(risk, delivered, held_out) * rng.standard_normal(seen.shape)
            rates -= np.array(optimism)[:, None]
        tpr, fpr = rates.clip(0, 1)
        cost = study.costs[0] + reach @ study.costs[1:] + study.referral_cost * sent
        found = {
            "tpr": tpr,
            "fpr": fpr,
            "expected_cost": cost,
            "reach": reach,
            "ppv": _share(prevalence * tpr, (1 - prevalence) * fpr),
            "npv": _share((1 - prevalence) * (1 - fpr), prevalence * (1 - tpr)),
            "prevalence": prevalence,
        }
        results.append({name: values.round(6) for name, values in found.items()})
    return results


def exits(risk: RiskDraws, rule: Followed) -> dict[str, Floats]:
    """The shares of patients `tested`, `ruled_out`, `referred`, `missed` and `needless`.

    Each is (draw, step), and the last two add up to the rule's `measures`.
    """
    (cases, controls), steps = _classes(risk), range(len(rule.study.steps))
    kinds = (
        (rule.delivered, RULE_OUT, True),
        (rule.delivered, REFER, True),
        (rule.held_out, RULE_OUT, cases),
        (rule.held_out, REFER, controls),
    )
    indicators = [((p.step == t) & (p.action == a)) * who for p, a, who in kinds for t in steps]
    ruled_out, referred, missed, needless = np.hsplit(bootstrap(risk, indicators), len(kinds))
    (stated,) = measures(risk, [rule])
    totals = per_thousand(stated["tpr"], stated["fpr"], stated["prevalence"])
    for wrong, taken, total in zip((missed, needless), (ruled_out, referred), totals, strict=True):
        # The unseen patients take each exit as often as the others.
        wrong += taken / (
            1 + 2 * kish(risk.cohort.design.counted) * taken.sum(axis=1, keepdims=True)
        )
        wrong *= (total / 1000 / np.maximum(wrong.sum(axis=1), 1e-300))[:, None]
    tested = np.cumsum((ruled_out + referred)[:, ::-1], axis=1)[:, ::-1]
    return {
        "tested": tested,
        "ruled_out": ruled_out,
        "referred": referred,
        "missed": missed,
        "needless": needless,
    }


def unseen_lapse(risk: RiskDraws, guarded: Bools, draws: int) -> Floats:
    """Draws of the weight of half a patient, as a share of that of all the `guarded`."""
    rng, size = np.random.default_rng([risk.seed, 4]), risk.resampling.outcomes_among(guarded)
    return rng.gamma(0.5, size=draws) / rng.gamma(max(size, 0.5), size=draws).clip(min=1e-9)


def _classes(risk: RiskDraws) -> Floats:
    """How many cases, and how many controls, each row stands for, (class, row)."""
    cohort = risk.cohort
    return np.tile(cohort.design.inverse * [cohort.cases, cohort.controls], len(risk.tables))


def _typical_weights(risk: RiskDraws, held_out: Paths) -> Floats:
    """What a patient weighs, against their class as a whole, (referred or not, class, 1).

    Where few of the ruled out are verified, the case that no one saw among them counts for more.
    """
    classes = _classes(risk) * np.tile(risk.cohort.design.sampling, len(risk.tables))
    referred, typical = held_out.action == REFER, np.ones((2, 2, 1))
    for (side, who), (kind, own) in product(enumerate((referred, ~referred)), enumerate(classes)):
        alike = (own if own[who].any() else classes.sum(axis=0))[who]
        if alike.any():
            typical[side, kind] = alike @ alike / alike.sum() / (own @ own / own.sum())
    return typical


def _two_by_two(
    risk: RiskDraws, verdicts: Sequence[Bools], others: Sequence[Bools]
) -> tuple[Floats, Floats]:
    """Shares by (rule, referred or not, case or control, draw), and those of `others`, (set, draw).

    Everyone's verdict is known, so the known outcomes only divide each verdict's patients. The
    model divides those of a kind whose outcomes were never seen.
    """
    classes, unseen = _classes(risk), np.tile(risk.cohort.design.unseen, len(risk.tables))
    sides = [side for referred in verdicts for side in (referred, ~referred)]
    parts = [~unseen, *classes]
    drawn = bootstrap(risk, [*(side * part for side in sides for part in parts), *others]).T
    sums = drawn[: 3 * len(sides)].reshape(-1, 2, 3, risk.count)
    everyone, known = sums[:, :, :1], sums[:, :, 1:]
    # A verdict with no known outcome is divided as the other is.
    known = np.where(known.any(axis=2, keepdims=True), known, known[:, ::-1])
    tables = everyone * known / known.sum(axis=2, keepdims=True)
    if unseen.any():
        rows = [side & unseen for side in sides]
        every, sick = (bootstrap(risk, rows, by_risk=each).T for each in (False, True))
        tables += np.stack([sick, every - sick], axis=1).reshape(tables.shape)
    return tables, drawn[3 * len(sides) :]


def _shared_error(risk: RiskDraws, delivered: Paths, held_out: Paths) -> Floats:
    """The standard deviation of the error in the TPR and the FPR that a bootstrap cannot see.

    Held-out patients are not independent, since each is scored by the others' outcomes. If A says
    how each outcome moves each verdict, the rule's optimism is the trace of A and the variance
    missed is the trace of A², which is the optimism² over the model's degrees of freedom.
    """
    changed = (delivered.action == REFER).astype(int) - (held_out.action == REFER)
    weights = _classes(risk) * np.tile(risk.cohort.design.sampling, len(risk.tables))
    optimism = (weights @ changed / weights.sum(axis=1))[:, None]
    return np.abs(optimism) / np.sqrt(max(risk.freedom, 1.0))


def bootstrap(risk: RiskDraws, amounts: Sequence[Floats | Bools], by_risk: bool = False) -> Floats:
    """The population's mean of each of some amounts that rows have, or of it times their risk.

    Returns (draw, amount).
    """

    def work_on(table: int) -> Callable[[Ints], Arrays]:
        # Many are everyone or no one, or repeat another.
        distinct: dict[bytes, int] = {}
        own = (each[risk.rows(table)].astype(np.float32).tobytes() for each in amounts)
        place = [distinct.setdefault(each, len(distinct)) for each in own]
        matrix = np.array([np.frombuffer(each, np.float32) for each in distinct], dtype=float).T
        if not by_risk:
            return lambda block: {"means": (risk.weights(block) @ matrix)[:, place]}
        completed = risk.table(table)

        def with_risks(block: Ints) -> Arrays:
            log_odds, weights = completed.draw(block)
            return {"means": (weights * probability(log_odds) @ matrix)[:, place]}

        return with_risks

    return risk.map(work_on, "Evaluating rules")["means"]


def _share(right: Floats, wrong: Floats) -> Floats:
    total = right + wrong
    return np.divide(right, total, out=np.ones_like(total), where=total > 1e-12)
