"""An event by a horizon, in patients whose follow-up may have ended sooner."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesseq.cohort.columns import read_numbers
from bayesseq.cohort.outcomes.binary import Binary
from bayesseq.cohort.outcomes.outcome import Coding, FollowUp
from bayesseq.cohort.reading.labels import display, match_labels
from bayesseq.cohort.reading.levels import read_known_levels, read_levels
from bayesseq.cohort.reading.tables import find_column
from bayesseq.cohort.spec import Spec
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, listing, name_cells, quoted

__all__ = ["COMPETING", "EVENT", "NO_EVENT", "Censored"]

NO_EVENT, EVENT, COMPETING = range(3)
_FEWEST_FOLLOWED = 10  # to the horizon, to stand for everyone who was censored


@dataclass(frozen=True, eq=False)
class Censored(Binary):
    """1 for the event by the horizon; 0 for none, or a competing one; unknown if censored sooner.

    Attributes
    ----------
    time : ndarray of shape (patients,)
        When follow-up ended; NaN where that, or the reason, is missing.
    status : ndarray of shape (patients,)
        Why it ended: `NO_EVENT`, `EVENT` or `COMPETING`.
    """

    selective = True

    time: Floats
    status: Ints

    @classmethod
    def infer_coding(cls, table: pd.DataFrame, spec: Spec) -> Coding | None:
        if spec.time is None or spec.horizon is None:
            return None
        codes, competing = spec.codes_for(spec.outcome), tuple(map(display, spec.competing or ()))
        cells = find_column(table, spec.outcome)
        follow_up = FollowUp(
            time=spec.time,
            horizon=spec.horizon,
            competing=competing,
            missing_codes=spec.codes_for(spec.time),
        )
        found = read_levels(cells, codes, competing)
        # A table without them is harmless; a slip would count them as censored.
        spare = len(found.keys) > 2 and spec.negative is None
        if spare and competing and max(match_labels(found.keys, competing)) < 0:
            raise InputError(
                f"competing: the outcome {quoted(spec.outcome)} is never {listing(competing)}. Its "
                f"values are {listing(found.spellings)}."
            )
        rest = spec.model_copy(update={"missing_codes": {spec.outcome: (*codes, *competing)}})
        coding = Binary.infer_coding(table, rest)
        assert coding
        return coding.model_copy(update={"missing_codes": codes, "follow_up": follow_up})

    @classmethod
    def reads(cls, coding: Coding) -> bool:
        return coding.follow_up is not None

    @classmethod
    def read(cls, table: pd.DataFrame, name: str, coding: Coding) -> Self:
        follow_up = coding.follow_up
        assert follow_up
        kinds = coding.negative, coding.positive, follow_up.competing
        remedy = "Correct them, or list them under `positive`, `negative` or `competing`."
        labels = [label for kind in kinds for label in kind]
        places = read_known_levels(find_column(table, name), labels, coding.missing_codes, remedy)
        cells = find_column(table, follow_up.time)
        time = np.where(np.isnan(places), np.nan, read_numbers(cells, follow_up.missing_codes))
        if (time < 0).any():
            raise InputError(
                f"time: column {quoted(cells.name)} has {name_cells(cells, time < 0)}. It is the "
                "time from the tests or the allocation to the end of follow-up, so never negative."
            )
        status = np.repeat(range(3), list(map(len, kinds)))[np.nan_to_num(places).astype(int)]
        status[np.isnan(time)] = NO_EVENT
        known = (status != NO_EVENT) | (time >= follow_up.horizon)
        event = (status == EVENT) & (time <= follow_up.horizon)
        return cls(coding, np.where(known, event, np.nan), time, status)

    @property
    def horizon(self) -> float:
        """The time by which the event counts."""
        assert self.coding.follow_up
        return self.coding.follow_up.horizon

    @property
    def missing(self) -> Bools:
        return np.isnan(self.time)

    def check_known(self) -> None:
        followed = int(np.sum(self.time >= self.horizon))
        if followed < _FEWEST_FOLLOWED and not self.known.all():
            latest = np.sort(np.nan_to_num(self.time))[-_FEWEST_FOLLOWED:][0]
            raise InputError(
                f"horizon: {counted(followed, 'patient')} had follow-up to {self.horizon:g}, too "
                f"few to stand for the censored. Give a horizon of at most {latest:g}, in the "
                "units of `time`."
            )
