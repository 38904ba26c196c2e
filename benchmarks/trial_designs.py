"""A family of synthetic trials. A kind and a seed fix the columns, coefficients and cut-offs.

The first four kinds follow setups A to D of Nie and Wager (2021), with random columns and sizes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import bayesseq as bs

NEW_PATIENTS = 10_000


class Truth(NamedTuple):
    """The mean of both arms' expected outcomes, their difference, and the chance of treatment."""

    middle: np.ndarray
    effect: np.ndarray
    chance: np.ndarray | float = 0.5


def standard(values):
    return (values - values.mean()) / values.std()


def sized(shape, rng):
    """An effect with a spread of 0.5 to 1, and a mean that leaves a choice to make."""
    return rng.uniform(0.5, 1.0) * (standard(shape) + rng.uniform(-0.4, 0.4))


def slopes(x, rng, count):
    chosen = rng.choice(len(x), count, replace=False)
    return (rng.choice([-1, 1], count) * rng.uniform(0.4, 1, count)) @ x[chosen]


def usual_baseline(x, rng):
    return standard(slopes(x, rng, 4) + 0.4 * x[rng.integers(len(x))] ** 2)


def above(column, rng):
    return (column > np.quantile(column, rng.uniform(0.3, 0.7))) == (rng.random() < 0.5)


def nie_a(x, rng):
    u = ndtr(x)
    wave = np.sin(np.pi * u[0] * u[1])
    middle = wave + 2 * (u[2] - 0.5) ** 2 + u[3] + 0.5 * u[4]
    return Truth(middle, sized(u[0] + u[1], rng), np.clip(wave, 0.1, 0.9))


def nie_b(x, rng):
    middle = np.maximum(np.maximum(x[0] + x[1], x[2]), 0) + np.maximum(x[3] + x[4], 0)
    return Truth(middle, sized(x[0] + np.logaddexp(0, x[1]), rng))


def nie_c(x, rng):
    effect = np.full(x.shape[1], rng.uniform(0.3, 1.0))
    return Truth(2 * np.logaddexp(0, x[:3].sum(axis=0)), effect, expit(-x[1] - x[2]))


def nie_d(x, rng):
    first, second = np.maximum(x[:3].sum(axis=0), 0), np.maximum(x[3] + x[4], 0)
    chance = 1 / (1 + np.exp(-x[0]) + np.exp(-x[1]))
    return Truth((first + second) / 2, sized(first - second, rng), chance)


def step(x, rng):
    return Truth(usual_baseline(x, rng), sized(1.0 * above(x[0], rng), rng))


def tree(x, rng):
    leaf = np.where(above(x[0], rng), above(x[1], rng), 2 + above(x[2], rng))
    leaf = np.where((leaf == 3) & above(x[3], rng) & (rng.random() < 0.5), 4, leaf)
    values = np.array([-1, 1, 1, -1, 1]) * rng.uniform(0.3, 1.5, 5)
    return Truth(usual_baseline(x, rng) + above(x[4], rng), sized(values[leaf], rng))


def sparse_linear(x, rng):
    return Truth(usual_baseline(x, rng), sized(slopes(x, rng, rng.integers(1, 4)), rng))


def dense_linear(x, rng):
    middle, shape = rng.normal(size=(2, len(x))) @ x
    return Truth(standard(middle), sized(shape, rng))


def checkerboard(x, rng):
    return Truth(usual_baseline(x, rng), sized(1.0 * (above(x[0], rng) ^ above(x[1], rng)), rng))


def three_way(x, rng):
    shifted = x[:3] + rng.uniform(-0.3, 0.3, (3, 1))
    return Truth(usual_baseline(x, rng), sized(shifted.prod(axis=0), rng))


def smooth(x, rng):
    a, b = rng.uniform(0.8, 1.6, 2)
    bump = np.exp(-((x[0] - rng.uniform(-0.5, 0.5)) ** 2 + x[1] ** 2) / 2)
    return Truth(usual_baseline(x, rng), sized(3 * bump + np.sin(a * x[2] + b * x[0]), rng))


def rough_baseline(x, rng):
    u = ndtr(x[rng.permutation(len(x))])
    friedman = 10 * np.sin(np.pi * u[0] * u[1]) + 20 * (u[2] - 0.5) ** 2 + 10 * u[3] + 5 * u[4]
    middle = rng.uniform(2, 3) * standard(friedman + 4 * np.abs(x[0] - x[5]))
    return Truth(middle, sized(slopes(x, rng, 2), rng))


def mixed(x, rng):
    shape = slopes(x[:4], rng, 2) + rng.uniform(0.5, 1.5) * np.tanh(x[4]) * above(x[0], rng)
    return Truth(usual_baseline(x, rng), sized(shape, rng))


KINDS = {
    "Nie-Wager A": nie_a,
    "Nie-Wager B": nie_b,
    "Nie-Wager C": nie_c,
    "Nie-Wager D": nie_d,
    "step": step,
    "tree": tree,
    "sparse linear": sparse_linear,
    "dense linear": dense_linear,
    "checkerboard": checkerboard,
    "three-way": three_way,
    "smooth": smooth,
    "rough baseline": rough_baseline,
    "heavy tails": mixed,
    "skewed": mixed,
    "rare events": mixed,
    "correlated": mixed,
    "binary covariates": mixed,
}


def covariates(kind, count, rng):
    """Columns of mean 0 and variance 1, (column, patient)."""
    x = rng.normal(size=(rng.choice([10, 20]), count))
    if kind == "correlated":
        rho = rng.uniform(0.5, 0.8)
        for at in range(1, len(x)):
            x[at] = rho * x[at - 1] + np.sqrt(1 - rho**2) * x[at]
    elif kind == "binary covariates":
        x[1::2] = [standard(1.0 * above(column, rng)) for column in x[1::2]]
    elif not kind.startswith("Nie") and rng.random() < 0.5:
        x = np.sqrt(12) * (ndtr(x) - 0.5)
    return x


def noise(kind, x, treated, rng):
    if kind == "heavy tails":
        return rng.standard_t(rng.uniform(2, 3), len(treated))
    if kind == "skewed":  # its size depends on arm and column, so medians would mislead
        size = np.exp(0.4 * (2 * treated - 1) * np.tanh(x[5]))
        return size * standard(rng.lognormal(0, rng.uniform(0.6, 1.0), len(treated)))
    return rng.normal(size=len(treated))


def draw(kind, seed, patients=None, *, alike=False):
    """A trial's definition, its table, and new patients. With `alike`, all have one effect."""
    rng = np.random.default_rng(seed)
    patients = patients or (1500 if kind == "rare events" else 500)
    x = covariates(kind, patients + NEW_PATIENTS, rng)
    middle, effect, chance = KINDS[kind](x, rng)
    if alike:
        effect = np.full(len(effect), effect.mean() * (kind != "rare events"))
    treated = rng.random(len(effect)) < chance
    usual, new = middle - effect / 2, middle + effect / 2
    if kind == "rare events":
        usual, new = (expit(0.7 * middle + side * effect * 0.7 - 2.8) for side in (-1, 1))
        outcome = rng.random(len(effect)) < np.where(treated, new, usual)
    else:
        outcome = np.where(treated, new, usual) + noise(kind, x, treated, rng)
    if kind == "Nie-Wager A":
        x = ndtr(x)
    if kind == "binary covariates":
        x[1::2] = x[1::2] > 0
    names = [f"x{number + 1}" for number in range(len(x))]
    table = pd.DataFrame(x[rng.permutation(len(x))].T, columns=names).assign(
        arm=np.where(treated, "new", "usual"),
        outcome=outcome,
        true_usual=usual,
        true_effect=new - usual,
    )
    trial = bs.Trial(
        outcome="outcome",
        arm="arm",
        treatment="new",
        covariates=names,
        propensity="estimate" if np.ndim(chance) else None,
    )
    return trial, table[:patients], table[patients:]
