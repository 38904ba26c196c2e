"""The notes that go with a decision."""

from bayesseq.rules.protocol_definition import Definition

__all__ = ["contradiction", "unobtainable"]


def contradiction(definition: Definition, step: int) -> str:
    """A rule-out that a later test, already done, speaks against."""
    return (
        f"Review this rule-out: {definition.study.steps[step].name} is not called for, but its "
        "result in hand would lead to referral."
    )


def unobtainable(definition: Definition, step: int, *, agreed: bool) -> str:
    """What was done for want of a result."""
    reason = "every plausible result leads to this" if agreed else "this is the safe verdict"
    return f"{definition.study.steps[step].name} cannot be obtained, and {reason}."
