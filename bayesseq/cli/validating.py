"""The patients on whom a run validates its rule."""

from pathlib import Path

import numpy as np
import pandas as pd

from bayesseq.cohort import File, TableSource, find_column, read_table
from bayesseq.cohort.sample import Sample, rows_with
from bayesseq.cohort.spec import FILE_KEYS
from bayesseq.cohort.study_file import Validation
from bayesseq.support.errors import InputError

__all__ = ["validation_table"]


def validation_table(
    training: Sample, data: TableSource, path: Path | None, keys: Validation
) -> pd.DataFrame:
    """Read another file or, without one, other rows of the training file; check them at once."""
    spec, own = training.spec, keys.model_dump(include=set(FILE_KEYS))
    wanted = [*spec.without_filters().needed_columns, *keys.by, *keys.where]
    assert isinstance(data, File)
    same = (path or Path(data.path)).expanduser().resolve() == Path(
        data.path
    ).expanduser().resolve()
    same &= keys.sheet in (None, data.sheet or spec.sheet)
    table = spec.read(data, wanted) if same else read_table(File(path or data.path, **own), wanted)
    for name in (spec.outcome, *keys.by):
        find_column(table, name)
    kept = np.ones(len(table), dtype=bool)
    for name, labels in keys.where.items():
        kept &= rows_with(find_column(table, name), labels)
    if same and (shared := int(kept[training.rows].sum())):
        raise InputError(
            f"{shared:,} of the patients for validation are also training patients, who would "
            "flatter the rule. Give --validation another file, or part the rows with `where` in "
            "the study and under [validation]."
        )
    return table.loc[kept]
