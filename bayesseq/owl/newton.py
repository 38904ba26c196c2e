"""The hinge-loss problem on explicit features, by the method of multipliers.

Each round rounds off the hinge over a band of margins, centred by the last round's multipliers,
and minimises the result by Newton's method. Only patients inside the band enter the Hessian, so
a step costs little more than one product of the features with a vector.

Patient i's multiplier is ``|cost_i| * clip(level_i, 0, 1)``, where
``level_i = anchor_i + (1 - margin_i) / width``.
"""

import numpy as np

from bayesseq.support.arrays import Floats
from bayesseq.support.compiled import kernel

_FIRST_WIDTH = 2.0
_NARROWING = 0.4
_LEAST_WIDTH = 1e-3
_ROUNDS = 200
_STEPS = 50


@kernel
def newton_multipliers(
    rows: Floats, columns: Floats, costs: Floats, tolerance: float
) -> tuple[Floats, float, float, float]:
    """Return slopes, intercept and the primal and dual objectives.

    `rows` ends with a column of ones, `columns` is its transpose, and `costs` are signed.
    """
    patients, size = rows.shape
    sign, cost = np.sign(costs), np.abs(costs)
    theta, slack = np.zeros(size), np.ones(patients)
    share, level = np.zeros(patients), np.empty(patients)
    pull = np.zeros(size)
    in_band, band_gram = np.zeros(patients, np.bool_), np.zeros((size, size))
    width, gap, precision = _FIRST_WIDTH, cost.sum(), 1e-3
    primal = dual = 0.0

    for _ in range(_ROUNDS):
        for i in range(patients):
            level[i] = share[i] + slack[i] / width
        _update_pull(rows, costs, level, share, pull)
        for _ in range(_STEPS):
            _update_band(rows, cost, level, in_band, band_gram)
            descent = pull - theta
            descent[-1] = pull[-1]
            direction = _newton_direction(band_gram, width, descent)
            decrement = _dot(direction, descent)
            if decrement <= 0.0:
                break
            rise = direction @ columns
            for i in range(patients):
                rise[i] *= sign[i]
            step = _line_search(theta[:-1], direction[:-1], cost, level, rise, width, decrement)
            for j in range(size):
                theta[j] += step * direction[j]
            for i in range(patients):
                slack[i] -= step * rise[i]
                level[i] -= step / width * rise[i]
            _update_pull(rows, costs, level, share, pull)
            if max(step, 1.0) * decrement < precision * gap:
                break
        primal, dual = _objectives(columns, costs, theta, slack, share)
        if primal - dual <= tolerance * primal:
            break
        # A round that gained nothing was solved too loosely to narrow the band after.
        if primal - dual < gap:
            gap, width = primal - dual, max(width * _NARROWING, _LEAST_WIDTH)
        else:
            precision *= 0.1
    return theta[:-1], theta[-1], primal, dual


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@kernel
def _update_pull(rows: Floats, costs: Floats, level: Floats, share: Floats, pull: Floats) -> None:
    """Bring `share`, and `pull` (the rows summed by signed multiplier), up to date."""
    for i in range(len(costs)):
        now = min(max(level[i], 0.0), 1.0)
        change = costs[i] * (now - share[i])
        share[i] = now
        if change != 0.0:
            for j in range(len(pull)):
                pull[j] += change * rows[i, j]


@kernel
def _update_band(
    rows: Floats, cost: Floats, level: Floats, in_band: np.ndarray, band_gram: Floats
) -> None:
    """Keep the cost-weighted Gram matrix of the band: amend it, or rebuild it if that is less."""
    members = moves = 0
    for i in range(len(cost)):
        inside = (level[i] > 0.0) & (level[i] < 1.0) & (cost[i] > 0.0)
        members += inside
        moves += inside != in_band[i]
    if moves == 0:
        return
    if members <= moves:
        in_band[:] = False
        band_gram[:] = 0.0
        moves = members
    moved, weighted = np.empty((moves, rows.shape[1])), np.empty((moves, rows.shape[1]))
    count = 0
    for i in range(len(cost)):
        inside = (level[i] > 0.0) & (level[i] < 1.0) & (cost[i] > 0.0)
        if inside != in_band[i]:
            in_band[i] = inside
            weight = cost[i] if inside else -cost[i]
            for j in range(rows.shape[1]):
                moved[count, j] = rows[i, j]
                weighted[count, j] = weight * rows[i, j]
            count += 1
    band_gram += moved.T @ weighted


@kernel
def _newton_direction(band_gram: Floats, width: float, descent: Floats) -> Floats:
    """Solve (penalty + band_gram / width) d = descent by Cholesky's method.

    No pivot can be below the penalty's 1, bar the intercept's, which is 0 when the band is
    empty. The floors keep the direction downhill then, and under rounding.
    """
    size = len(descent)
    factor, inverse = np.empty((size, size)), np.empty(size)
    direction = descent.copy()
    for j in range(size):
        row = factor[j, :j]
        pivot = band_gram[j, j] / width - _dot(row, row)
        pivot = max(pivot, 0.0) + 1.0 if j < size - 1 else max(pivot, 1e-6)
        inverse[j] = 1.0 / np.sqrt(pivot)
        direction[j] = (direction[j] - _dot(row, direction)) * inverse[j]
        for i in range(j + 1, size):
            factor[i, j] = (band_gram[j, i] / width - _dot(row, factor[i])) * inverse[j]
    for j in range(size - 1, -1, -1):
        direction[j] *= inverse[j]
        for k in range(j):
            direction[k] -= factor[j, k] * direction[j]
    return direction


@kernel
def _line_search(
    slopes: Floats,
    direction: Floats,
    cost: Floats,
    level: Floats,
    rise: Floats,
    width: float,
    decrement: float,
) -> float:
    """Find where the piecewise linear derivative along `direction` is nearly zero."""
    offset, curvature = _dot(slopes, direction), _dot(direction, direction)
    step, low, high = 1.0, 0.0, np.inf
    at_low, at_high = -decrement, np.inf
    for attempt in range(60):
        first, second = offset + step * curvature, 0.0
        shift = step / width
        for i in range(len(cost)):
            moved = level[i] - shift * rise[i]
            share = min(max(moved, 0.0), 1.0)
            first -= cost[i] * rise[i] * share
            second += cost[i] * rise[i] * rise[i] * (share == moved)
        if abs(first) <= 0.01 * decrement:
            return step
        if first < 0.0:
            low, at_low = step, first
        else:
            high, at_high = step, first
        step -= first / (curvature + second / width)
        if not low < step < high:
            if high == np.inf:
                step = 4.0 * low
            elif attempt % 2 == 0:
                step = low + (high - low) * at_low / (at_low - at_high)
            else:
                step = 0.5 * (low + high)
    return low


@kernel
def _objectives(
    columns: Floats, costs: Floats, theta: Floats, slack: Floats, share: Floats
) -> tuple[float, float]:
    """The primal at `theta`, and the dual once the heavier class is scaled to balance."""
    loss = positive = negative = 0.0
    for i in range(len(costs)):
        loss += abs(costs[i]) * max(slack[i], 0.0)
        positive += max(costs[i], 0.0) * share[i]
        negative -= min(costs[i], 0.0) * share[i]
    primal = loss + 0.5 * _dot(theta[:-1], theta[:-1])
    balanced = min(positive, negative)
    if balanced == 0.0:
        return primal, 0.0
    multipliers = np.empty(len(costs))
    for i in range(len(costs)):
        multipliers[i] = costs[i] * share[i] * balanced / (positive if costs[i] > 0 else negative)
    implied = (columns @ multipliers)[:-1]
    return primal, 2.0 * balanced - 0.5 * _dot(implied, implied)
