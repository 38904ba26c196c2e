"""What a diagnostic study consists of."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    StrictBool,
    model_validator,
)

from bayesseq.cohort.goals import Limit, Target
from bayesseq.cohort.keys import (
    Amount,
    Name,
    Names,
    Proportion,
    is_finite_number,
    not_empty,
    refuse_repeats,
)
from bayesseq.cohort.reading.labels import name_key
from bayesseq.cohort.spec import Spec, refuse_strangers
from bayesseq.support import size_limits
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted, suggest
from bayesseq.support.records import Record

DEFAULT_MIN_TPR = 0.9
BEST_ORDER = "best"
FORM_NAMES = {"full": "full protocol", "cutoffs": "rule of cut-offs", "scorecard": "scorecard"}


class Step(Record):
    """One test, or several that are ordered together.

    Parameters
    ----------
    name : str
        What the protocol calls this step.
    columns : list of str
        The results that become known at this step.
    cost : float
        The cost per patient of this step alone.
    rule_out, refer : bool
        False if no one may get that verdict at this step.
    """

    name: Name
    columns: Annotated[Names, AfterValidator(not_empty)]
    cost: Amount
    rule_out: StrictBool = True
    refer: StrictBool = True

    def __init__(self, name: Any = None, columns: Any = None, cost: Any = None, **keys: Any):
        given = {"name": name, "columns": columns, "cost": cost}
        super().__init__(**{k: v for k, v in given.items() if v is not None}, **keys)


class Study(Spec):
    """A binary outcome and the tests that can be ordered for it, in order.

    Parameters
    ----------
    outcome : str
        The column that says who has the disease.
    steps : list of Step
        The tests, in the order in which they would be given.
    min_tpr, max_fpr : float, optional
        The floor on sensitivity of a rule-out study (0.9 by default), or the ceiling on the
        false-positive rate of a rule-in study.
    prevalence : float, optional
        The population's prevalence, for a case-control sample.
    referral_cost : float
        The cost of one referral, counted in the budget.
    positive, negative : label or list of labels, optional
        The outcomes that are the disease, and those that are not. `negative` is needed if more
        than one value is left.
    categorical, numeric : list of str
        Columns whose numbers are codes; columns that are counts though they hold two values.
    ordered : dict
        For a column of ordered levels, its levels from the lowest, such as
        ``{"grade": ["none", "mild", "severe"]}``. A pandas ordered Categorical needs no entry.
    min_tpr_by : dict
        For a categorical column of step 1, a floor on sensitivity within each of its levels.
    increasing, decreasing : list of str
        Columns in which a higher, or a lower, result is worse, and never gets a milder verdict.
    id : str, optional
        The column that identifies patients, who must not repeat unless it is the `cluster`.
    missing : {"error", "drop", "impute"}
        What to do about missing values in training, unknown outcomes among them.
    missing_codes : dict or list
        Further values that mean "missing": by column, such as ``{"chol": [0]}``, or in every one.
    ranges : dict
        The plausible values of a numeric column, such as ``{"psa": [0, 5000]}``. By default they
        are derived from training.
    encoding, decimal, sheet : str, optional
        What settles an ambiguous training file.
    where : dict
        Train only on rows with these values, such as ``{"site": "cleveland"}``.
    cluster : str, optional
        The column whose equal values mark rows that are not independent: a centre, a family, or
        one patient's repeat samples. No rule uses it.
    weight : str, optional
        The column of sampling weights.
    time, horizon : str and float, optional
        The column of times to the event or the end of follow-up, and the time by which it counts.
    competing : label or list of labels, optional
        The outcomes that end follow-up and prevent the event.
    names, level_names : dict
        What readers should see columns and their levels called, such as ``{"psa": "PSA (ng/mL)"}``
        and ``{"mri": {0: "clear", 1: "suspicious"}}``.
    currency : str, optional
        That of the costs, such as "$" or "CHF".
    title : str, optional
        The heading of summaries and reports.
    """

    LINKS = ("gp", "logistic")
    RUN_KEYS = ("budget", "max_reach", "assurance", "fpr_within", "order", "form", "practice")
    NOT_FOR_READING: ClassVar[set[str]] = {
        "title",
        "steps",
        "min_tpr",
        "max_fpr",
        "prevalence",
        "referral_cost",
        "currency",
        "min_tpr_by",
        "increasing",
        "decreasing",
    }

    steps: Annotated[tuple[Step, ...], AfterValidator(not_empty)]
    min_tpr: Proportion | None = None
    max_fpr: Proportion | None = None
    prevalence: Proportion | None = None
    referral_cost: Amount = 0.0
    currency: Name | None = None
    min_tpr_by: dict[Name, Proportion] = Field(default_factory=dict)
    increasing: Names = ()
    decreasing: Names = ()

    def __init__(self, outcome: Any = None, steps: Any = None, **keys: Any) -> None:
        given = {"outcome": outcome, "steps": steps}
        if keys.get("min_tpr") is None and keys.get("max_fpr") is None:
            keys["min_tpr"] = DEFAULT_MIN_TPR
        super().__init__(**{k: v for k, v in given.items() if v is not None}, **keys)

    @classmethod
    def check_keys(cls, keys: Mapping[str, Any], known: list[str]) -> None:
        """In TOML, a key typed at the foot of the file lands in the last step."""
        if isinstance(steps := keys.get("steps"), dict):
            raise InputError("Start each step with [[steps]], in double brackets.")
        for step in steps if isinstance(steps, list) else ():
            for key in step if isinstance(step, dict) else ():
                if key in known and key not in Step.model_fields:
                    raise InputError(f"The key {key!r} is inside a step. Move it above [[steps]].")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_tpr is not None and self.max_fpr is not None:
            raise InputError("Give min_tpr (to rule out) or max_fpr (to rule in), not both.")
        size_limits.check_limit(
            len(self.steps),
            size_limits.MAX_STEPS,
            "steps",
            "Merge tests that are ordered together.",
        )
        refuse_repeats((step.name for step in self.steps), "step", "Give each its own name.")
        if self.prevalence and (self.weight or self.time):
            raise InputError(
                "prevalence is for a case-control sample. With `weight` or `time` it is estimated "
                "from the patients, so leave it out."
            )
        self._check_columns(self.columns, (self.outcome,))
        self._check_constraints()
        return self

    def _check_constraints(self) -> None:
        if not ((last := self.steps[-1]).rule_out and last.refer):
            raise InputError(
                f"The last step, {quoted(last.name)}, must be able to give either verdict. Keep "
                "rule_out=False and refer=False for the steps before it."
            )
        if self.min_tpr_by and self.max_fpr is not None:
            raise InputError(
                "min_tpr_by sets floors on sensitivity, so it needs min_tpr, not max_fpr."
            )
        first = self.steps[0]
        refuse_strangers(
            "min_tpr_by",
            self.min_tpr_by,
            first.columns,
            f"a column of the first step, {quoted(first.name)}",
        )
        refuse_strangers("increasing", self.increasing, self.columns, "a column of a step")
        refuse_strangers("decreasing", self.decreasing, self.columns, "a column of a step")
        refuse_repeats(
            (*self.increasing, *self.decreasing, *self.min_tpr_by),
            "column",
            "List it under one of increasing, decreasing and min_tpr_by: groups with floors have "
            "cut-offs of their own, which need not keep the groups in order.",
        )

    def with_steps(self, steps: Sequence[Step]) -> Self:
        """The study with other steps, less whatever it says of the columns that they leave out."""
        modelled = (name for step in steps for name in step.columns)
        kept = set(map(name_key, (*modelled, self.outcome, *self.design_columns)))
        keys: dict[str, Any] = dict(self) | self.keys_about(kept) | {"steps": steps}
        for key in ("increasing", "decreasing"):
            keys[key] = [name for name in keys[key] if name_key(name) in kept]
        return type(self)(**keys)

    def positions(self, names: Iterable[str], what: str) -> list[int]:
        """The positions of some steps, each named once; `what` is the argument that named them."""
        known, names = [step.name for step in self.steps], list(names)
        refuse_repeats(names, "step", f"Name it once in {what}.")
        refuse_strangers(what, names, known, "a step")
        return [list(map(name_key, known)).index(name_key(name)) for name in names]

    @property
    def floors(self) -> dict[int, float]:
        """`min_tpr_by`, by the position of the column."""
        places = list(map(name_key, self.columns))
        return {places.index(name_key(name)): floor for name, floor in self.min_tpr_by.items()}

    @property
    def directions(self) -> Ints:
        """For each column, 1 if a higher result is worse, -1 if a lower one is, and otherwise 0."""
        up, down = (set(map(name_key, names)) for names in (self.increasing, self.decreasing))
        return np.array([(key in up) - (key in down) for key in map(name_key, self.columns)])

    @property
    def columns(self) -> tuple[str, ...]:
        """The modelled columns, in step order."""
        return tuple(name for step in self.steps for name in step.columns)

    @property
    def costs(self) -> Floats:
        """The cost of each step alone."""
        return np.array([step.cost for step in self.steps])

    @property
    def step_columns(self) -> tuple[tuple[int, ...], ...]:
        """For each step, the positions of its own columns in `columns`."""
        sizes = [len(step.columns) for step in self.steps]
        ends = zip(sizes, accumulate(sizes), strict=True)
        return tuple(tuple(range(end - size, end)) for size, end in ends)

    @property
    def target(self) -> Target:
        """The accuracy demanded."""
        return Target(self.max_fpr is None, self.max_fpr or 1 - (self.min_tpr or 0.0))

    def limit(
        self, budget: float | None = None, max_reach: Mapping[str, float] | None = None
    ) -> Limit:
        """Check a limit on testing, of either kind or none."""
        if budget is not None and max_reach is not None:
            raise InputError("Give budget or max_reach, not both.")
        if max_reach is not None:
            return Limit(reach=tuple(self._shares(max_reach).tolist()))
        return Limit(None if budget is None else self._budget(budget))

    def _budget(self, budget: float) -> float:
        """Return a budget per patient as a float, if it pays for the first step."""
        if not is_finite_number(budget):
            raise InputError(f"budget must be a finite number, not {quoted(budget)}.")
        first = self.steps[0]
        if budget < first.cost:
            raise InputError(
                f"A budget of {float(budget):g} is below the cost of {quoted(first.name)} "
                f"({first.cost:g}), which every patient has. The budget is per patient and "
                f"includes that step: give at least {first.cost:g}."
            )
        return float(budget)

    def _shares(self, max_reach: Mapping[str, float]) -> Floats:
        """Return the largest share of patients allowed at steps 2 to T; 1 where none is named."""
        names = [step.name for step in self.steps[1:]]
        if not isinstance(max_reach, Mapping):
            raise InputError(
                "max_reach maps the name of a later step to the largest share of patients who "
                f"may have it; got {quoted(max_reach)}."
            )
        refuse_repeats(max_reach, "step", "Give it one limit in max_reach.")
        position = {name_key(name): place for place, name in enumerate(names)}
        shares = np.ones(len(names))
        for name, share in max_reach.items():
            if name_key(name) == name_key(self.steps[0].name):
                raise InputError(f"max_reach: every patient has {quoted(name)}; limit later steps.")
            if name_key(name) not in position:
                raise InputError(
                    f"max_reach: no step is named {quoted(name)}. {suggest(str(name), names)}"
                )
            if not is_finite_number(share) or not 0 <= share <= 1:
                raise InputError(
                    f"max_reach of {quoted(name)} must be a share from 0 to 1, not {quoted(share)}."
                )
            shares[position[name_key(name)]] = share
        return shares
