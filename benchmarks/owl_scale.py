"""Time and peak memory of a trial's steps as the patients grow, and `decide` against pandas.

Run as ``python -m benchmarks.owl_scale``. The trials are synthetic, with 10 covariates and a
curved boundary; the fits have the default 4,000 draws. Times are CPU seconds.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import pandas as pd

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial

COVARIATES = [f"x{number}" for number in range(1, 11)]
TRIAL = bs.Trial(outcome="outcome", arm="arm", treatment="new", covariates=COVARIATES)


def timed(row, name, function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    row[name] = round(time.process_time() - start, 2)
    return result


def steps(patients, folder):
    row = {"patients": patients}
    table = synthetic_trial("circle", patients, covariates=10, seed=1)
    fit = timed(row, "fit", bs.fit, TRIAL, table, seed=1)
    rule = timed(row, "rule", fit.rule)
    timed(row, "owl_rules", fit.owl_rules)
    timed(row, "evaluate", rule.evaluate, table)
    timed(row, "save", fit.save, folder / "results.nc")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(row | {"converged": fit.convergence.converged, "peak MB": peak // 1024}, flush=True)
    return rule


def decide(rule, rows, folder):
    row, source, target = {"rows": rows}, folder / "new.csv", folder / "decisions.csv"
    synthetic_trial("circle", rows, covariates=10, seed=2)[COVARIATES].round(3).to_csv(source)
    timed(row, "pandas read", pd.read_csv, source)
    decisions = timed(row, "read and decide", rule.decide, source)
    timed(row, "write", decisions.to_csv, target)
    ratio = (row["read and decide"] + row["write"]) / (row["pandas read"] + row["write"])
    print(row | {"ratio to pandas": round(ratio, 2)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[300, 10_000, 100_000])
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rules = [steps(patients, Path(folder)) for patients in options.patients]
        decide(rules[-1], options.rows, Path(folder))


if __name__ == "__main__":
    main()
