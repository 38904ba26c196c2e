"""Subsets and orders of the tests, compared from one fit."""

from collections.abc import Iterator, Mapping
from itertools import combinations, permutations

import numpy as np
import xarray as xr

from bayesseq.cohort import Study
from bayesseq.dual import FPR, TPR
from bayesseq.evaluation.paths import Paths
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.adoption.adopt import family_for
from bayesseq.sequential.adoption.candidates import Candidate, Family
from bayesseq.sequential.any_protocol import followed
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.performance import draw_outcomes
from bayesseq.sequential.programmes import Programmes
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws

__all__ = ["compare"]

_ALL_ORDERS = 3  # with more tests than this, only orders near the study's are tried
_BISECTIONS = 9

type Steps = tuple[tuple[int, ...], ...]


def compare(
    pathway: Pathway,
    request: Request,
    margin: float,
    protocols: Mapping[str, Protocol],
    convergence: Convergence,
) -> xr.Dataset:
    """Evaluate one fixed rule for each strategy under every draw."""
    risk, study = pathway.risk, pathway.risk.cohort.study
    tests = len(study.steps)
    rules: dict[str, tuple[str, Programmes, Paths]] = {}
    for steps in _strategies(tests):
        other = Pathway(pathway.subsets, steps)
        sequential = len(steps) > 1
        if sequential and request.budget is not None and other.costs[0] > request.budget:
            continue
        family = family_for(other, request if sequential else Request(fpr_within=0))
        rule = _on_target(family)
        if not family.excess(rule):
            kind = "sequential" if sequential else "everyone"
            rules[_name(study, steps, rules)] = kind, family.problem, rule.paths
    reference = 2**tests - 2
    for name, protocol in protocols.items():
        if name in rules:
            raise InputError(
                f"A strategy is already named {name!r}; give the protocol another name."
            )
        rules[name] = "protocol", *followed(pathway, protocol)

    kinds, problems, paths = zip(*rules.values(), strict=True)
    outcomes, _ = draw_outcomes(risk, paths, tests)
    costs = [p.cost(outcomes[:, at, : len(p.unit)]) for at, p in enumerate(problems)]
    arrays = {
        "tpr": outcomes[..., TPR],
        "fpr": outcomes[..., FPR],
        "expected_cost": np.stack(costs, 1),
    }
    rng = np.random.default_rng([risk.seed, 1])
    for rate, members in (
        ("tpr", risk.cohort.cases.sum()),
        ("fpr", (~risk.cohort.cases).sum()),
    ):
        # Where few patients are treated differently the bootstrap is too sure: allow half of one
        # unseen patient each way.
        unseen = np.subtract(*rng.gamma(0.5, size=(2, *arrays[rate].shape))) / int(members)
        unseen[:, reference] = 0
        arrays[f"{rate}_difference"] = arrays[rate] - arrays[rate][:, [reference]] + unseen
    arrays["cost_difference"] = arrays["expected_cost"] - arrays["expected_cost"][:, [reference]]
    # A rule that buys accuracy by missing the target is not the best, nor near it.
    problem = problems[0]
    error = arrays["fpr_difference"] if problem.target.rules_out else -arrays["tpr_difference"]
    on_target = (
        problem.target.lapse(outcomes[..., TPR], outcomes[..., FPR]).mean(axis=0)
        <= problem.target.allowance + 0.01
    )
    on_target[reference] = True
    best = error[:, on_target].min(axis=1, keepdims=True)
    arrays["near_best"] = ((error <= best + margin) & on_target).astype(np.int8)

    attrs = {**convergence.attrs(), "reference": list(rules)[reference], "margin": margin}
    attrs |= request.model_dump(include={"budget", "fpr_within"}, exclude_none=True)
    coords = {"strategy": list(rules), "kind": ("strategy", list(kinds))}
    variables = {name: (("strategy",), array) for name, array in arrays.items()}
    return over_draws(risk.shape, variables, coords, attrs)


def _strategies(tests: int) -> Iterator[Steps]:
    """Every subset given to everyone, all tests last; then sequences, the study's first."""
    everything = tuple(range(tests))
    for size in range(1, tests + 1):
        yield from ((subset,) for subset in combinations(everything, size))
    if tests <= _ALL_ORDERS:
        orders = [o for size in range(tests, 1, -1) for o in permutations(everything, size)]
    else:
        without = [tuple(t for t in everything if t != test) for test in everything]
        orders = [everything, *without, *((test, *without[test]) for test in everything[1:])]
    yield from (tuple((test,) for test in order) for order in orders)


def _name(study: Study, steps: Steps, taken: Mapping[str, object]) -> str:
    name = " → ".join(" + ".join(study.steps[test].name for test in step) for step in steps)
    while name in taken:
        name += "*"
    return name


def _on_target(family: Family) -> Candidate:
    """The boldest rule that meets the target on average, so that strategies compare fairly."""
    problem = family.problem
    low, high, best = 0.0, min(2 * problem.target.allowance, 1.0), family(0.0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        candidate = family(middle)
        if (
            problem.target.lapse(candidate.outcomes[TPR], candidate.outcomes[FPR])
            <= problem.target.allowance
        ):
            low, best = middle, candidate
        else:
            high = middle
    return best
