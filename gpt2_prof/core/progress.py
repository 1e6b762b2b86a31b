"""Lines that show a long step to be alive. They are plain lines, so they read the same in a job's log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from gpt2_prof.core.processes import Say

QUIET_S = 30.0


def rough_time(seconds: float) -> str:
    return f"{round(seconds, -1):.0f} s" if seconds < 95 else f"{seconds / 60:.0f} min"


@contextmanager
def never_silent(doing: Callable[[], str], say: Say, quiet_s: float = QUIET_S) -> Iterator[Say]:
    """Yields `say`. Whenever that has not been used for `quiet_s`, it tells what is still going on."""
    began = latest = time.monotonic()
    ended = threading.Event()

    def tell(message: str) -> None:
        nonlocal latest
        latest = time.monotonic()
        say(message)

    def watch() -> None:
        while not ended.wait(latest + quiet_s - time.monotonic()):
            if time.monotonic() >= latest + quiet_s:
                tell(f"still {doing()}, {time.monotonic() - began:.0f} s in")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield tell
    finally:
        ended.set()
        watcher.join()


@contextmanager
def counting(total: int, doing: str, say: Say, done: int = 0) -> Iterator[Say]:
    """Yields a function to call, from any thread, with each item that is finished."""
    numbers = count(done + 1)
    with never_silent(lambda: doing, say) as tell:
        yield lambda item: tell(f"[{next(numbers)}/{total}] {item}")
