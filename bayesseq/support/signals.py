"""Stopping when asked to."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["stopping_on"]

_DEFAULTS = signal.SIG_DFL, signal.default_int_handler


@contextmanager
def stopping_on(*numbers: int) -> Iterator[None]:
    """Turn signals into exceptions, and raise them again after the block if it swallowed them.

    Compilers call back into Python from C, where an exception is printed and then dropped. A
    signal that the user's program handles or ignores is left to it.
    """
    caught: list[BaseException] = []

    def stop(number: int, _: object) -> None:
        caught.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))
        raise caught[-1]

    before = {number: signal.getsignal(number) for number in numbers}
    ours = [
        number
        for number, handler in before.items()
        if threading.current_thread() is threading.main_thread()
        and (handler in _DEFAULTS or getattr(handler, "__module__", None) == __name__)
    ]
    for number in ours:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, before[number])
        if caught:
            raise caught[0]
