"""Child processes that get ready together and then use the GPU one at a time.

Importing torch, opening the device and torch.compile take longer than the measurements do. So they
overlap with each other and with the builds, and nothing else runs while a child is timing.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core.files import write_atomically
from gpt2_prof.core.processes import Ending, run_child

STARTED_BY = os.getppid()
POLL_S = 0.02
PATIENCE_S = 300.0  # for getting ready, and then for each result


@dataclass(frozen=True)
class Mailbox:
    """The files through which a child and its parent talk."""

    folder: Path

    @property
    def job(self) -> Path:
        return self.folder / "job"

    @property
    def ready(self) -> Path:
        return self.folder / "ready"

    @property
    def turn(self) -> Path:
        return self.folder / "turn"

    @property
    def results(self) -> Path:
        return self.folder / "results"

    def await_turn(self, remark: str = "") -> str:
        """In the child: say that it is ready, and return the message with which its turn begins."""
        write_atomically(self.ready, remark)
        while not self.turn.exists():
            if os.getppid() != STARTED_BY:
                sys.exit("the parent process has gone")
            time.sleep(POLL_S)
        return self.turn.read_text()

    def post(self, line: str) -> None:
        with self.results.open("a") as file:
            file.write(line + "\n")

    def posted(self) -> list[str]:
        """Whole lines only: a child may be killed while it writes."""
        return self.results.read_text().split("\n")[:-1] if self.results.exists() else []


@dataclass(frozen=True)
class Child:
    mailbox: Mailbox
    ending: Future[Ending]

    def await_ready(self) -> None:
        while not self.mailbox.ready.exists() and not self.ending.done():
            wait([self.ending], POLL_S)

    def take_turn(self, message: str) -> tuple[list[str], Ending]:
        write_atomically(self.mailbox.turn, message)
        ending = self.ending.result()
        return self.mailbox.posted(), ending


class Watch:
    """Says when a child is overdue. Waiting for its turn does not count."""

    def __init__(self, mailbox: Mailbox, stop: threading.Event, patience_s: float) -> None:
        self.mailbox, self.stop, self.patience_s = mailbox, stop, patience_s
        self.size, self.since = 0, time.monotonic()

    def __call__(self) -> bool:
        size = 0
        with suppress(FileNotFoundError):
            size = self.mailbox.results.stat().st_size
        if size != self.size or (self.mailbox.ready.exists() and not self.mailbox.turn.exists()):
            self.size, self.since = size, time.monotonic()
        return self.stop.is_set() or time.monotonic() - self.since > self.patience_s


@contextmanager
def children(
    launches: Sequence[tuple[Mailbox, Sequence[str], Mapping[str, str]]], patience_s: float = PATIENCE_S
) -> Iterator[list[Child]]:
    """Start each (mailbox, command, environment). None outlives the block, however that ends."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(launches)) as pool:
        try:
            yield [
                Child(
                    box,
                    pool.submit(run_child, command, box.folder / "log", Watch(box, stop, patience_s), env),
                )
                for box, command, env in launches
            ]
        finally:
            stop.set()
