"""The ``bayesseq`` command."""

import sys
import warnings
from collections.abc import Sequence

from bayesseq.cli.commands import app
from bayesseq.cli.console import BAD_INPUT, show_warning, tell
from bayesseq.support.errors import InputError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Typer ends quietly on Ctrl-C and on a closed pipe."""
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            app(arguments, prog_name="bayesseq")
        except (InputError, OSError) as error:
            tell(f"Error: {error}")
            sys.exit(BAD_INPUT)
