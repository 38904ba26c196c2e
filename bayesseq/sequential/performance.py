"""How fixed rules perform. It rests on the observed outcomes, and not on the model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from bayesseq.cohort import Study
from bayesseq.evaluation.counts import per_thousand
from bayesseq.evaluation.paths import REFER, RULE_OUT, Paths, follow
from bayesseq.posterior.draws import Arrays
from bayesseq.rules.stages.stage import Stage
from bayesseq.sequential.adoption.learner import Learner
from bayesseq.sequential.risk import RiskDraws
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = ["Followed", "exits", "followed_stages", "measures"]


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


def followed_stages(learner: Learner, stages: Sequence[Stage]) -> Followed:
    """Send the training patients through stages that were learnt from them."""
    pathway = learner.pathway
    values, lottery = pathway.values, pathway.subsets.lottery

    def paths(stand_ins: Ints | None) -> Paths:
        def act(step: int, rows: Ints) -> Ints:
            scored = rows if stand_ins is None else stand_ins[step, rows]
            return stages[step].act(values[scored], lottery[rows])[0]

        return follow(act, len(stages), len(values))

    return Followed(pathway.study, paths(None), paths(learner.stand_ins))


def measures(risk: RiskDraws, rules: Sequence[Followed]) -> list[dict[str, Floats]]:
    """Each rule's measures by draw: a Bayesian bootstrap of the patients, shared by the rules.

    Each cell of a rule's two-by-two table gets half an unseen patient, so that a rate with few or
    no lapses is not taken for certain. A predictive value is 1 if no one gets that verdict.
    """
    cases = np.tile(risk.cohort.cases, len(risk.tables))
    indicators = [cases]
    for study, delivered, held_out, _ in rules:
        referred = held_out.action == REFER
        indicators += [referred & cases, referred & ~cases, delivered.action == REFER]
        indicators += [delivered.step >= step for step in range(1, len(study.steps))]
    shares = iter(_bootstrap(risk, indicators).T)
    prevalence = next(shares)
    sizes = [
        risk.resampling.effective_size_of(who) for who in (risk.cohort.cases, ~risk.cohort.cases)
    ]
    seen = np.random.default_rng([risk.seed, 1]).gamma(
        np.array(sizes)[:, None], size=(2, risk.count)
    )

    results = []
    for study, delivered, held_out, optimism in rules:
        rates = np.array([next(shares) / prevalence, next(shares) / (1 - prevalence)])
        sent = next(shares)
        reach = np.array([next(shares) for _ in study.steps[1:]]).reshape(-1, risk.count).T
        if np.ptp(held_out.action):
            # Seeded by the rule, so that it has the same figures wherever it appears.
            rng = np.random.default_rng([risk.seed, 1, crc32(held_out.action.tobytes())])
            yes, no = rng.gamma(0.5, size=(2, *seen.shape))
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
    cases, steps = np.tile(risk.cohort.cases, len(risk.tables)), range(len(rule.study.steps))
    kinds = (
        (rule.delivered, RULE_OUT, True),
        (rule.delivered, REFER, True),
        (rule.held_out, RULE_OUT, cases),
        (rule.held_out, REFER, ~cases),
    )
    indicators = [(p.step == t) & (p.action == a) & who for p, a, who in kinds for t in steps]
    ruled_out, referred, missed, needless = np.hsplit(_bootstrap(risk, indicators), len(kinds))
    (stated,) = measures(risk, [rule])
    totals = per_thousand(stated["tpr"], stated["fpr"], stated["prevalence"])
    for wrong, taken, total in zip((missed, needless), (ruled_out, referred), totals, strict=True):
        # The unseen patients take each exit as often as the others.
        wrong += taken / (1 + 2 * len(risk.cohort) * taken.sum(axis=1, keepdims=True))
        wrong *= (total / 1000 / np.maximum(wrong.sum(axis=1), 1e-300))[:, None]
    tested = np.cumsum((ruled_out + referred)[:, ::-1], axis=1)[:, ::-1]
    return {
        "tested": tested,
        "ruled_out": ruled_out,
        "referred": referred,
        "missed": missed,
        "needless": needless,
    }


def _shared_error(risk: RiskDraws, delivered: Paths, held_out: Paths) -> Floats:
    """The standard deviation of the error in the TPR and the FPR that a bootstrap cannot see.

    Held-out patients are not independent, since each is scored by the others' outcomes. If A says
    how each outcome moves each verdict, the rule's optimism is the trace of A and the variance
    missed is the trace of A², which is the optimism² over the model's degrees of freedom.
    """
    cases = np.tile(risk.cohort.cases, len(risk.tables))
    changed = (delivered.action == REFER).astype(int) - (held_out.action == REFER)
    optimism = np.array([[changed[cases].mean()], [changed[~cases].mean()]])
    return np.abs(optimism) / np.sqrt(max(risk.freedom, 1.0))


def _bootstrap(risk: RiskDraws, indicators: Sequence[Bools]) -> Floats:
    """The share of the population that each of some sets of rows stands for, (draw, set)."""

    def work_on(table: int) -> Callable[[Ints], Arrays]:
        # Many sets are everyone or no one, or repeat another.
        distinct: dict[bytes, int] = {}
        own = [each[risk.rows(table)] for each in indicators]
        place = [distinct.setdefault(each.tobytes(), len(distinct)) for each in own]
        matrix = np.array([np.frombuffer(each, bool) for each in distinct], dtype=float).T
        return lambda block: {"shares": (risk.weights(block) @ matrix)[:, place]}

    return risk.map(work_on, "Evaluating rules")["shares"]


def _share(right: Floats, wrong: Floats) -> Floats:
    total = right + wrong
    return np.divide(right, total, out=np.ones_like(total), where=total > 1e-12)
