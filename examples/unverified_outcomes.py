"""How good is a SPECT scan, when few patients with a negative one had angiography?

2,688 real patients (Cecil et al. 1996), of whom 471 were verified. Give the path of spect.csv.
The costs are illustrative.
"""

import sys
from pathlib import Path

import bayesseq as bs

root = Path(__file__).resolve().parents[1]
path = sys.argv[1] if len(sys.argv) > 1 else root.parent / "shared" / "data" / "spect.csv"
study = bs.Study(
    title="Coronary disease",
    outcome="cad",
    steps=[
        bs.Step("History", ["male", "over_60", "dipyridamole"], 1),
        bs.Step("SPECT", ["spect"], 100),
    ],
    min_tpr=0.8,
    missing="impute",  # keeps the unverified, and corrects for them
)
fit = bs.fit(study, path, seed=1)
scan = bs.practice(study, {"History": "everyone", "SPECT": {"refer": {"spect": 1}}})
of_scan = fit.performance(scan)[["tpr", "fpr"]].mean()
protocol = fit.protocol()

print(fit, protocol, sep="\n\n")
print(f"\nThe scan alone: sensitivity {of_scan.tpr:.0%}, specificity {1 - of_scan.fpr:.0%}.")
print("Among the verified alone they would seem to be 97% and 14%.")
