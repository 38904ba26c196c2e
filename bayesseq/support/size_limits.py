"""The most extreme inputs that are accepted."""

from bayesseq.support.errors import InputError

MAX_FIT_ROWS = 2_000_000
MAX_TABLE_ROWS = 20_000_000
MAX_TABLE_COLUMNS = 20_000
MAX_COLUMNS = 200
MAX_LEVELS = 50
MAX_STEPS = 8
MAX_CELLS_WITH_FLOORS = 16  # each has its own states, and a front's time grows with their square
MIN_PREVALENCE = 0.001  # of either outcome; rarer risks fall off the end of the solver's grid
MAX_FILE_BYTES = 2_000_000_000
MAX_WORKBOOK_BYTES = 200_000_000
MAX_STUDY_FILE_BYTES = 1_000_000


def check_limit(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a `count` of `what` that is past its limit."""
    if count > limit:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {remedy}")
