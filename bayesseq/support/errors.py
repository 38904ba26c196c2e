"""The error and the warning that callers can catch."""

__all__ = ["ConvergenceWarning", "InputError"]


class InputError(ValueError):
    """A study, table, file or argument cannot be used; the message names cause and remedy."""


class ConvergenceWarning(UserWarning):
    """The sampler or a solver did not converge, so the results must not be relied on."""
