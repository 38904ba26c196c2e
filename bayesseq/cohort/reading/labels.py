"""When two spellings are the same name or label, and what familiar labels mean."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from string import ascii_lowercase

type Label = bool | int | float | str

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "<na>", "null", "\\n", "?", ".", "missing"}
    | {"#n/a", "#null!"}  # Excel, SPSS
    | {f".{letter}" for letter in ascii_lowercase}  # Stata, SAS
)
# A dash is a blank, except among results such as "-", "+" and "2+".
DASHES = frozenset({"-", "--", "–", "—"})

# Interchangeable spellings of no and yes, with those of translated spreadsheets and REDCap.
_NO = "0 no n false negative neg - unchecked nein falsch non faux falso"
_YES = "1 yes y true positive pos + checked ja wahr oui vrai sí si verdadero"
_TRUTH = dict.fromkeys(_NO.split(), 0) | dict.fromkeys(_YES.split(), 1)
# Words that have a side, but that are not spellings of one another.
_WITHOUT = "f absent control benign healthy normal placebo sham untreated"
_WITH = "t present case malignant disease diseased abnormal treatment treated active intervention"
_SIDE = _TRUTH | dict.fromkeys(_WITHOUT.split(), 0) | dict.fromkeys(_WITH.split(), 1)

_NUMBER = re.compile(r"[+-]?(\d{1,15}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?")
_NUMBERED_WORD = re.compile(r"([01])[_ .:=,-]+(\D+)")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


def _folded(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).translate(_INVISIBLE).replace("−", "-")
    return " ".join(plain.replace("’", "'").casefold().split())


@lru_cache(maxsize=2**15, typed=True)
def name_key(name: object) -> str:
    """Reduce a column's name to what survives re-saving: no case, spaces or their stand-ins.

    Those between digits, and runs of underscores, tell apart such names as q1_1 and q11.
    """
    plain = re.sub(r"(?<=\d)[ _](?=\d)", ".", _folded(str(name)))
    return re.sub(r" |(?<!_)_(?!_)|(?<!\d)\.|\.(?!\d)", "", plain)


def label_key(label: object) -> str:
    """Reduce a label to one spelling, so that " Yes" is "yes" and 1.0 is "1"."""
    key = _folded(str(label))
    if is_number(key):
        return repr(float(key.replace(",", ".")) + 0.0).removesuffix(".0")
    return key.removesuffix(".") or key


def is_number(key: str) -> bool:
    """Whether a label is a plain number."""
    return _NUMBER.fullmatch(key) is not None


def display(label: object) -> str:
    """Spell a label as the user did, without stray spaces or a trailing ".0"."""
    key = label_key(label)
    return key if is_number(key) else " ".join(str(label).split())


def natural_order(keys: Iterable[str]) -> list[str]:
    """Sort labels: numbers by value, then words."""
    return sorted(keys, key=lambda key: (0, float(key), "") if is_number(key) else (1, 0.0, key))


def sides(keys: Sequence[str]) -> list[int] | None:
    """Read labels as no (0) and yes (1), or return None where that would be a guess."""
    found = [_TRUTH.get(key) for key in keys]
    if None in found and len(keys) == 2:
        found = [_side(key) for key in keys]
    return [side or 0 for side in found] if set(found) == {0, 1} else None


def _side(key: str) -> int | None:
    # "1_yes" has a side because its number and its word agree.
    if numbered := _NUMBERED_WORD.fullmatch(key):
        return int(numbered[1]) if _SIDE.get(numbered[2]) == int(numbered[1]) else None
    return _SIDE.get(key)


def match_labels(keys: Sequence[str], known: Iterable[object]) -> list[int]:
    """Return each key's position among the `known` labels, or -1.

    Where all that is known is yes or no, any spelling of those matches.
    """
    known_keys = [label_key(label) for label in known]
    position = {key: place for place, key in enumerate(known_keys)}
    if all(key in _TRUTH for key in known_keys):
        by_truth = {_TRUTH[key]: place for key, place in position.items()}
        spellings = {word: by_truth[side] for word, side in _TRUTH.items() if side in by_truth}
        position = spellings | position
    return [position.get(key, -1) for key in keys]
