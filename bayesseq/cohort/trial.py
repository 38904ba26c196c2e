"""What a trial consists of."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, field_validator, model_validator

from bayesseq.cohort.keys import (
    Labels,
    Name,
    Names,
    Number,
    OneLabel,
    is_finite_number,
    not_empty,
    proportion,
)
from bayesseq.cohort.reading.labels import Label, label_key
from bayesseq.cohort.spec import Spec
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.size_limits import check_limit

MAX_ARMS = 8
RULE_FORMS = ("full", "tree")


class Trial(Spec):
    """Arms to choose between, and the covariates on which the choice may rest.

    Parameters
    ----------
    outcome, arm : str
        The columns of the outcome, continuous or binary, and of the arm given.
    treatment, control : label, optional
        The two arms to compare. Needed unless the arms are 0/1, booleans or familiar words.
    arms : list of labels, optional
        In their place, all the arms to choose among. Effects are measured from the first.
    covariates : list of str
        Baseline columns that the rule may use.
    adjust : list of str
        Baseline columns that inform the model but never the rule.
    larger_is_better : bool
        False for an outcome that is harmful, which an event in `time` is unless this is True.
    propensity : float, str or None
        The probability of treatment: None for the observed allocation of a randomised trial,
        a number, the name of a column, or "estimate".
    min_benefit : float
        The smallest effect, in the outcome's units, that makes treatment worth giving.
    positive, negative, categorical, numeric, ordered, id, missing, missing_codes, where, title
        As in `Study`.
    ranges, encoding, decimal, sheet, cluster, weight, time, horizon, competing
        As in `Study`. With `time`, the effect is the difference in risk by the horizon.
    """

    LINKS = ("gp", "linear")
    RUN_KEYS = ("kernel", "form", "max_share", "tailor")
    NOT_FOR_READING: ClassVar[set[str]] = {
        "title",
        "covariates",
        "adjust",
        "larger_is_better",
        "min_benefit",
    }

    arm: Name
    treatment: OneLabel | None = None
    control: OneLabel | None = None
    arms: Labels | None = None
    covariates: Annotated[Names, AfterValidator(not_empty)]
    adjust: Names = ()
    larger_is_better: bool = True
    propensity: float | str | None = None
    min_benefit: Number = 0.0

    @model_validator(mode="before")
    @classmethod
    def _events_are_harms(cls, keys: Any) -> Any:
        timed = isinstance(keys, dict) and keys.get("time") is not None
        return {"larger_is_better": False} | keys if timed else keys

    @field_validator("propensity", mode="before")
    @classmethod
    def _check_propensity(cls, value: Any) -> Any:
        if is_finite_number(value):
            return proportion(float(value))
        if value is None or (isinstance(value, str) and value.strip()):
            return value
        raise InputError(f'Give a probability, a column or "estimate", not {quoted(value)}.')

    @model_validator(mode="after")
    def _check(self) -> Self:
        arms = [label_key(arm) for arm in (self.treatment, self.control) if arm is not None]
        if len(set(arms)) < len(arms):
            raise InputError(f"treatment and control are both {quoted(self.control)}.")
        if self.arms is not None:
            self._check_arms(self.arms)
        given = [self.propensity_column] if self.propensity_column else []
        self._check_columns(self.columns, (self.outcome, self.arm, *given))
        return self

    def _check_arms(self, arms: tuple[Label, ...]) -> None:
        if self.treatment is not None or self.control is not None:
            raise InputError("Give `arms`, or `treatment` and `control`, not both.")
        if len(set(map(label_key, arms))) < max(len(arms), 2):
            raise InputError("arms: give two or more, each once, with the control first.")
        check_limit(len(arms), MAX_ARMS, "arms", "Pool some, or leave some out.")
        if len(arms) > 2 and self.propensity not in (None, "estimate"):
            raise InputError(
                "One propensity cannot serve three or more arms. Leave it out, or set it to "
                '"estimate".'
            )

    @property
    def break_even(self) -> float:
        """The effect at which treatment is just worth giving."""
        return self.min_benefit if self.larger_is_better else -self.min_benefit

    @property
    def named_arms(self) -> tuple[Label, ...]:
        """The arms that the definition names, the control first."""
        return self.arms or tuple(a for a in (self.control, self.treatment) if a is not None)

    @property
    def columns(self) -> tuple[str, ...]:
        """The modelled columns: the covariates, then those to adjust for."""
        return (*self.covariates, *self.adjust)

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return (*super().needed_columns, self.arm, *filter(None, [self.propensity_column]))

    @property
    def propensity_column(self) -> str | None:
        """The column of known propensities, if `propensity` names one."""
        named = isinstance(self.propensity, str) and self.propensity != "estimate"
        return str(self.propensity) if named else None
