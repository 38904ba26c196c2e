"""Draws of what the report says of fixed rules, beyond a protocol's own performance."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from bayesseq.dual import REFERRED, TPR
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.rules.protocol import Protocol, Request
from bayesseq.sequential.adoption.adopt import family_for
from bayesseq.sequential.adoption.assurance import assured_rule
from bayesseq.sequential.any_protocol import followed
from bayesseq.sequential.fit import Fit
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.performance import draw_outcomes, performance_arrays
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws
from bayesseq.support.threads import single_blas_thread

__all__ = [
    "ADOPTED",
    "RATES",
    "assurance_levels",
    "everyone_tested",
    "flow",
    "options",
    "stacked",
    "variant",
]

ADOPTED = "This protocol"
RATES = ["tpr", "fpr", "expected_cost"]
_ASSURANCES = (0.5, 0.8, 0.9, 0.95)


def variant(fit: Fit, protocol: Protocol, **changes: Any) -> Protocol | None:
    """The protocol for a changed request, or None if no rule can meet it."""
    request = protocol.definition.request.model_dump()
    if request | changes == request:
        return protocol
    with suppress(InputError):
        return fit.protocol(**request | changes)
    return None


def everyone_tested(fit: Fit, assurance: float) -> xr.Dataset:
    """The performance of giving everyone every test, with the assurance that a protocol has."""
    pathway = Pathway(fit.pathway.subsets, [range(len(fit.study.steps))])
    with single_blas_thread():
        family = family_for(pathway, Request(fpr_within=0))
        chosen = assured_rule(family, fit.draws, family.problem, assurance)
    arrays = performance_arrays(family.problem, chosen.outcomes, chosen.prevalence)
    return over_draws(fit.draws.shape, {n: ((), arrays[n]) for n in (*RATES, "prevalence")})


def options(
    fit: Fit, protocol: Protocol, tested: xr.Dataset, others: Mapping[str, xr.Dataset]
) -> xr.Dataset:
    """`RATES` by `option`: the protocol, `others`, and what needs no protocol."""

    def untested(referred: float) -> xr.Dataset:
        rate = xr.full_like(tested["tpr"], referred)
        cost = rate * fit.study.referral_cost
        return xr.Dataset({"tpr": rate, "fpr": rate, "expected_cost": cost})

    rules = [(ADOPTED, protocol.performance), *others.items()]
    rules += [("Every test for everyone", tested), ("Refer everyone, untested", untested(1.0))]
    if fit.study.max_fpr is not None:
        rules.append(("Refer no one", untested(0.0)))
    names, draws = zip(*rules, strict=True)
    if len(set(names)) < len(names):
        raise InputError("The report uses one of the protocols' names itself. Choose another.")
    return stacked(fit, "option", dict(zip(names, draws, strict=True)))


def assurance_levels(fit: Fit, protocol: Protocol) -> xr.Dataset:
    """`RATES` of the protocols that the same limit gives at each `assurance`."""
    levels = sorted({*_ASSURANCES, protocol.definition.request.assurance})
    found = {level: variant(fit, protocol, assurance=level) for level in levels}
    return stacked(fit, "assurance", {k: p.performance for k, p in found.items() if p})


def stacked(fit: Fit, dim: str, rules: Mapping[Any, xr.Dataset]) -> xr.Dataset:
    """The `RATES` of several rules, along a new dimension."""
    variables = {
        rate: ((dim,), np.stack([rule[rate].values.ravel() for rule in rules.values()], axis=1))
        for rate in RATES
    }
    return over_draws(fit.draws.shape, variables, {dim: list(rules)}, fit.convergence.attrs())


def flow(fit: Fit, protocol: Protocol) -> xr.Dataset:
    """Per 1,000 patients, by `step`: `tested`, `ruled_out`, `referred`, `missed`, `needless`."""
    paths, steps = followed(fit.pathway, protocol).paths, len(protocol.study.steps)
    # Each exit is evaluated as a rule that refers just the patients who take it.
    exits = [
        paths._replace(action=np.where((paths.step == t) & (paths.action == a), REFER, TEST))
        for a in (RULE_OUT, REFER)
        for t in range(steps)
    ]
    outcomes, prevalence = draw_outcomes(fit.draws, exits, 1)
    ruled_out, referred = np.hsplit(1000 * outcomes[..., REFERRED], 2)
    missed, caught = np.hsplit(1000 * outcomes[..., TPR] * prevalence[:, None], 2)
    tested = np.cumsum((ruled_out + referred)[:, ::-1], axis=1)[:, ::-1]
    counts = {"tested": tested, "ruled_out": ruled_out, "referred": referred}
    counts |= {"missed": missed, "needless": referred - caught}
    return over_draws(
        fit.draws.shape,
        {name: (("step",), values.round(2)) for name, values in counts.items()},
        {"step": [step.name for step in protocol.study.steps]},
        fit.convergence.attrs(),
    )
