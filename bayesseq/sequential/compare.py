"""Subsets and orders of the tests, compared from one fit."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import xarray as xr

from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.adoption.orders import error_on_target, orders_tried
from bayesseq.sequential.adoption.search import Search
from bayesseq.sequential.any_protocol import followed
from bayesseq.sequential.performance import Followed, measures
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws

__all__ = ["compare"]


def compare(
    search: Search,
    request: Request,
    margin: float,
    protocols: Mapping[str, Protocol],
    convergence: Convergence,
) -> xr.Dataset:
    """Judge one fixed rule for each strategy by the outcomes, with paired draws."""
    risk, tests = search.subsets.risk, len(search.study.steps)
    rules: dict[str, tuple[str, Followed]] = {}
    subsets = [(s,) for size in range(1, tests + 1) for s in combinations(range(tests), size)]
    for steps in (*subsets, *(order for order in orders_tried(tests) if len(order) > 1)):
        sequential = len(steps) > 1
        if chosen := search.on_target(steps, request if sequential else Request(fpr_within=0)):
            name = chosen.pool.pathway.name
            while name in rules:
                name += "*"
            rules[name] = "sequential" if sequential else "everyone", chosen.followed()
            if steps == subsets[-1]:
                reference = len(rules) - 1
    for name, protocol in protocols.items():
        if name in rules:
            raise InputError(
                f"A strategy is already named {name!r}; give the protocol another name."
            )
        rules[name] = "protocol", followed(search, protocol, convergence)

    kinds, paths = zip(*rules.values(), strict=True)
    found = measures(risk, paths)
    arrays = {
        name: np.stack([each[name] for each in found], axis=1)
        for name in ("tpr", "fpr", "expected_cost")
    }
    for name in list(arrays):
        difference = arrays[name] - arrays[name][:, [reference]]
        arrays[f"{name.removeprefix('expected_')}_difference"] = difference
    error = error_on_target(search, arrays["tpr"], arrays["fpr"])
    arrays["behind_best"] = (error - error.min(axis=1, keepdims=True)).round(6)
    arrays["near_best"] = (arrays["behind_best"] <= margin).astype(np.int8)

    attrs = {**convergence.attrs(), "reference": list(rules)[reference], "margin": margin}
    attrs |= request.model_dump(include={"budget", "fpr_within"}, exclude_none=True)
    coords = {"strategy": list(rules), "kind": ("strategy", list(kinds))}
    variables = {name: (("strategy",), array) for name, array in arrays.items()}
    return over_draws(risk.shape, variables, coords, attrs)
