"""Times against another checkout, side by side, each in a new process with imports left out.

    git worktree add ../release c963745
    python -m benchmarks.against_release ../release

Each size is first run small, to warm the caches. The patients are synthetic.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.runner import table

SIZES = (400, 30_000, 100_000)
TIMED = """
import json, sys, time
import arviz_stats, nutpie, pymc, scipy.stats, sklearn.linear_model
import bayesseq as bs

patients, draws, found = int(sys.argv[1]), int(sys.argv[2]), {}
study, cohort, _ = bs.synthetic.prostate_study(), bs.synthetic.prostate(patients, seed=11), bs.Fit
start = time.perf_counter()
fit = bs.fit(study, cohort, draws=draws, seed=1, retry=draws > 100)
found["fit"] = time.perf_counter() - start
fpr = fit.front(budget=[500, 2000]).fpr
found["fronts"] = ", ".join(f"{x.mean():.4f} (sd {x.std():.4f})" for x in fpr.values.T)
if patients == 30_000:
    start = time.perf_counter()
    fit.owl_rules(budget=2000)
    found["owl_rules"] = time.perf_counter() - start
print(json.dumps(found))
"""


def timed(checkout: Path, patients: int, draws: int = 1000) -> dict:
    """The seconds, and the front, of one checkout."""
    command = [sys.executable, "-W", "ignore", "-c", TIMED, str(patients), str(draws)]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    checkouts, rows = (parser.parse_args().release, Path(__file__).parents[1]), []
    for patients in SIZES:
        for checkout in checkouts * (patients <= 30_000):
            timed(checkout, patients, draws=10)
        theirs, ours = (timed(checkout, patients) for checkout in checkouts)
        for call in theirs:
            row = {"Patients": f"{patients:,}", "Of": call}
            if call == "fronts":
                rows.append(row | {"Release": theirs[call], "Now": ours[call], "Ratio": "–"})
            else:
                seconds = {"Release": f"{theirs[call]:.1f} s", "Now": f"{ours[call]:.1f} s"}
                rows.append(row | seconds | {"Ratio": f"{theirs[call] / ours[call]:.1f}"})
    print(table(rows))


if __name__ == "__main__":
    main()
