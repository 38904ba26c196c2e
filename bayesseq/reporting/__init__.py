"""The HTML report, its tables and its plots. It is handed results, and computes no statistic."""

from bayesseq.reporting import plots

__all__ = ["plots"]
