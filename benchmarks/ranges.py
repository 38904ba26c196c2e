"""How often derived ranges doubt real values: ``python -m benchmarks.ranges FOLDER``.

Each table of the folder is split at random, many times. One part is read as a training table, and
the other is held against the ranges derived from it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from bayesseq.cohort.ranges import derived_range, outside, strays

# Identifiers, and the zeros that the heart data use for "missing", are not results.
NOT_RESULTS = ["id", "pidnum", "sample_id"]
CODES = {"chol": [0], "trestbps": [0]}


def doubts(path: Path, training_share: float, splits: int = 200) -> dict[str, float]:
    """The share of training tables refused, and of held-out patients flagged."""
    table = pd.read_csv(path, na_values="?").drop(columns=NOT_RESULTS, errors="ignore")
    table = table.select_dtypes("number").replace(CODES, np.nan)
    columns = table.loc[:, table.nunique() > 2].to_numpy(float).T
    rng, refused, flagged = np.random.default_rng(0), [], []
    for _ in range(splits):
        train = rng.random(len(table)) < training_share
        refused.append(any(strays(column[train]).any() for column in columns))
        odd = [outside(column[~train], derived_range(column[train])) for column in columns]
        flagged.append(np.any(odd, axis=0).mean() if odd else 0.0)
    return {"columns": len(columns), "refused": np.mean(refused), "flagged": np.mean(flagged)}


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.csv"))
    rows = {(path.name, share): doubts(path, share) for path in paths for share in (0.3, 0.7)}
    print(pd.DataFrame(rows).T.rename_axis(["table", "training share"]).to_string())
