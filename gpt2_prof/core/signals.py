"""Ending on a signal by way of an exception, so that child processes and scratch folders are removed."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

ENDINGS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]
CLEAN_UP_S = 3.0  # `timeout` and Slurm signal a process twice, and the second must not cut the clean-up short

received = threading.Event()  # tells the other threads, in which no handler runs


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Turn signals into exceptions, but for those that are ignored, as under nohup, or already handled."""
    deaf_until = 0.0

    def handle(number: int, _: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + CLEAN_UP_S
            received.set()
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in ENDINGS:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(received.clear)
                    stack.callback(signal.signal, number, signal.signal(number, handle))
        yield
