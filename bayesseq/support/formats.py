"""Numbers as a reader should see them."""

import numpy as np

__all__ = ["WIDTH", "amount", "chance", "count", "exactly", "money", "percent"]

WIDTH = 96


def amount(value: float) -> str:
    """A cost, to the nearest unit unless it is small."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.3g}"


def money(value: float, currency: str | None) -> str:
    """An `amount` after its currency's sign, or before its code."""
    if not currency or currency[-1].isalpha():
        return f"{amount(value)} {currency or ''}".rstrip()
    return f"{'-' if value < 0 else ''}{currency}{amount(abs(value))}"


def chance(value: float) -> str:
    """A probability, never shown as certain."""
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"


def count(value: float) -> str:
    """A number of patients in 1,000, with decimals where it is small."""
    return f"{value:z,.{_decimals(value, 0)}f}"


def percent(value: float) -> str:
    """A risk, with more decimals near 0 and 1, so that a rare disease's cut-offs differ."""
    return f"{value:z.{max(_decimals(100 * min(value, 1 - value), 1), 1)}%}"


def _decimals(value: float, otherwise: int) -> int:
    """Enough for two significant digits, up to four decimals."""
    if not 0 < abs(value) < 9.95:
        return otherwise
    return min(1 - int(np.floor(np.log10(abs(value)))), 4)


def exactly(value: float) -> str:
    """Every digit of a cut-off or a coefficient, and no more."""
    return np.format_float_positional(value + 0.0, trim="-")
