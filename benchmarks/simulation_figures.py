"""The figures of `benchmarks.simulation`, after the paper's 6.1 and 6.2."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesseq.baselines.smoothers import ESTIMATORS
from bayesseq.support.files import replacing
from benchmarks.scenarios import MIN_TPR, SCENARIOS

SETTINGS = {"logistic-1000": "Logistic scenario", "unimodal-1000": "Unimodal scenario"}
LINES = {
    ("gp", "median"): ("bayesseq, assurance 0.5", "#0072B2", "o"),
    ("baselines", "linear"): ("plug-in, linear", "#E69F00", "s"),
    ("baselines", "local0"): ("plug-in, local degree 0", "#009E73", "^"),
    ("baselines", "local1"): ("plug-in, local degree 1", "#CC79A7", "v"),
    ("baselines", "sprt"): ("SPRT", "#D55E00", "x"),
    ("baselines", "neyman_pearson"): ("Neyman–Pearson", "#555555", "D"),
}


def draw_fronts(results: pd.DataFrame, path: Path) -> None:
    """Each rule's true FPR, reach and TPR against the limit on reach."""
    figure = Figure(figsize=(11, 7), layout="constrained")
    grid = np.linspace(0, 1, 21)
    titles = {"fpr": "FPR", "reach": "Share who get step 2", "tpr": "TPR"}
    for row, (setting, name) in zip(
        figure.subplots(2, 3, sharex=True), SETTINGS.items(), strict=True
    ):
        groups = dict(list(results[results["setting"] == setting].groupby(["method", "part"])))
        front = [SCENARIOS[setting].optimum(limit).fpr for limit in grid]
        truth = {"fpr": front, "reach": grid, "tpr": np.full(len(grid), MIN_TPR)}
        for axes, (column, title) in zip(row, titles.items(), strict=True):
            axes.plot(grid, truth[column], "k--", linewidth=1, label="optimum")
            for place, (key, (label, colour, marker)) in enumerate(LINES.items()):
                if key not in groups:
                    continue
                values = groups[key].groupby("limit")[column]
                centre = values.mean()
                # Methods sit side by side, so that their bars do not hide each other.
                limits = centre.index + (0.012 * (place - 2) if key[1] != "neyman_pearson" else 0)
                style = "none" if key[1] == "neyman_pearson" else "-"
                axes.vlines(limits, values.quantile(0.025), values.quantile(0.975), colour, lw=1)
                axes.plot(limits, centre, color=colour, marker=marker, ms=4, ls=style, label=label)
            axes.set(ylabel=title, title=name, xlabel="Limit on the share who get step 2")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle("Synthetic cohorts of 1,000: means, and the central 95% of cohorts")
    _save(figure, path)


def draw_gcv(results: pd.DataFrame, path: Path) -> None:
    """The plug-in estimators' GCV scores over cohorts; v's is averaged over the limits."""
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    titles = {"gcv_mu1": r"$\mu_1$", "gcv_mu2": r"$\mu_2$", "gcv_v1": "$v_1$"}
    for row, (setting, name) in zip(figure.subplots(2, 3), SETTINGS.items(), strict=True):
        rows = results[results["setting"] == setting].reindex(columns=["part", "cohort", *titles])
        for axes, (column, title) in zip(row, titles.items(), strict=True):
            scores = [
                rows[rows["part"] == part].groupby("cohort")[column].mean() for part in ESTIMATORS
            ]
            axes.boxplot(scores, tick_labels=ESTIMATORS)
            axes.set(title=f"{name}, {title}", ylabel="GCV")
    figure.suptitle("Synthetic cohorts of 1,000: GCV scores of the plug-in estimators")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
