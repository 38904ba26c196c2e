"""Rates as numbers of patients."""

from bayesseq.support.arrays import Floats

__all__ = ["per_thousand"]


def per_thousand(tpr: Floats, fpr: Floats, prevalence: Floats) -> tuple[Floats, Floats]:
    """Missed cases and needless referrals in 1,000 patients."""
    return 1000 * prevalence * (1 - tpr), 1000 * (1 - prevalence) * fpr
