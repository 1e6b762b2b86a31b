"""How a child process gets its job and reports back. Kernels never run anywhere else.

The child appends to a journal, so its parent knows what it had finished and whose code it was in, even
if it crashed, hung or called exit().
"""

import ctypes
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, JsonValue

from gpt2_prof.core.library import KernelFault
from gpt2_prof.core.processes import START_UP_S, Ending, child_environment, python_module, run_child
from gpt2_prof.core.records import Record, read_record, write_record
from gpt2_prof.measure.engine.standby import put_to_work
from gpt2_prof.measure.engine.turns import Turns

# `kernels`: in the team's code. `waiting`: ready, until its turn with the GPU. `working`: anywhere else.
ChildState = Literal["working", "waiting", "kernels", "done"]
STARTED_BY = os.getppid()
POLL_S = 0.02


class ChildJob(BaseModel):
    module: ClassVar[str]  # the worker that does it
    imports_torch: ClassVar[bool] = True

    device: str = "cuda"  # of torch's tensors
    turns: Path | None = None  # the folder of the locks, if it takes turns with other processes


Assigned = TypeVar("Assigned", bound=ChildJob)


class JournalEntry(BaseModel):
    state: ChildState
    kind: str = ""  # the class of `result`
    result: JsonValue = None


class Channel:
    """The folder through which a child and its parent talk."""

    def __init__(self, folder: Path) -> None:
        self.job, self.journal, self.turn = folder / "job", folder / "journal", folder / "turn"
        self.state: ChildState = "working"
        self.turns: Turns | None = None
        self._read: list[JournalEntry] = []

    def _append(self, entry: JournalEntry) -> None:
        with self.journal.open("a", encoding="utf-8") as file:
            file.write(entry.model_dump_json() + "\n")

    def entries(self) -> list[JournalEntry]:
        whole_lines = self.journal.read_bytes().split(b"\n")[:-1]  # a child may be killed while it writes
        self._read += map(JournalEntry.model_validate_json, whole_lines[len(self._read) :])
        return list(self._read)

    def enter(self, state: ChildState) -> None:
        self.state = state
        self._append(JournalEntry(state=state))

    def post(self, result: BaseModel) -> None:
        self._append(
            JournalEntry(state=self.state, kind=type(result).__name__, result=result.model_dump(mode="json"))
        )

    @contextmanager
    def in_kernels(self) -> Iterator[None]:
        """Mark the team's code. After an exception the state stays `kernels`, so the parent blames it."""
        self.enter("kernels")
        yield
        self.enter("working")

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        before = self.state
        self.enter("waiting")
        yield
        self.enter(before)

    def join(self, folder: Path) -> None:
        with self._waiting():
            self.turns = Turns(folder)

    @contextmanager
    def gpu_alone(self) -> Iterator[None]:
        """Keep the other children off the GPU. After an exception the process ends, which lets them on."""
        if not self.turns:
            yield
            return
        with self._waiting():
            self.turns.take()
        yield
        with self._waiting():
            self.turns.share()

    @contextmanager
    def turn_for(self, is_large: bool) -> Iterator[None]:
        """Do large work alone, and small work beside the others' once none has large work waiting."""
        if self.turns and not is_large:
            self.turns.share()
        with self.gpu_alone() if is_large else nullcontext():
            yield

    def keep_gpu(self) -> None:
        """Keep the other children off the GPU until this one ends."""
        if self.turns:
            with self._waiting():
                self.turns.take()
        self.turns = None  # its locks stay held, and there are no more turns to take

    def await_turn(self, kind: type[Record]) -> Record:
        with self._waiting():
            while not self.turn.exists():
                if os.getppid() != STARTED_BY:
                    sys.exit("the parent process has gone")
                time.sleep(POLL_S)
        return read_record(self.turn, kind)


def serve(kind: type[Assigned], work: Callable[[Assigned, Channel], None]) -> None:
    """Read the job and do the work, as a worker's main function."""
    channel = Channel(Path(sys.argv[1]))
    if (job := read_record(channel.job, kind)).turns:
        channel.join(job.turns)
    try:
        work(job, channel)
    except KernelFault as fault:
        sys.exit(f"CUDA error: {fault}")
    channel.enter("done")
    if kind.imports_torch:  # which would take a second to unload
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os._exit(0)


@dataclass(frozen=True)
class ChildOutcome:
    ending: Ending
    entries: list[JournalEntry]

    def reached(self, state: ChildState) -> bool:
        """Whether it was ever in this state. Only `done` shows that it finished: kernels may exit(0)."""
        return any(entry.state == state for entry in self.entries)

    @property
    def state(self) -> ChildState:
        """The last state that the child reported."""
        return self.entries[-1].state if self.entries else "working"

    @property
    def in_kernels(self) -> bool:
        return self.state == "kernels"

    def results(self, kind: type[Record]) -> list[Record]:
        return [kind.model_validate(entry.result) for entry in self.entries if entry.kind == kind.__name__]


class Child:
    """A child process, as its parent sees it."""

    def __init__(self, job: ChildJob, folder: Path, patience_s: float) -> None:
        """The child is stopped after `patience_s` without any news. Work with torch is given longer."""
        self.channel, self.patience_s = Channel(folder), patience_s
        self.working_s = START_UP_S if job.imports_torch else patience_s
        self.job, self.folder = job, str(folder)
        self.so_far = ChildOutcome(Ending(None, ""), [])  # kept up to date while it runs
        self._journal_bytes, self._since = 0, time.monotonic()
        write_record(self.channel.job, job)
        self.channel.journal.touch()

    def _overdue(self) -> bool:
        if (size := self.channel.journal.stat().st_size) != self._journal_bytes:
            self._journal_bytes, self._since = size, time.monotonic()
            self.so_far = replace(self.so_far, entries=self.channel.entries())
        limit_s = {"kernels": self.patience_s, "waiting": math.inf}.get(self.so_far.state, self.working_s)
        return time.monotonic() - self._since > limit_s

    def run(
        self,
        output: Path,
        under: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
        stop: Callable[[ChildOutcome], bool] = lambda _: False,
    ) -> ChildOutcome:
        """Run it to its end, under a tool if one is given. What it prints goes to `output`.

        `stop` is called often, with what the child has reported so far.
        """
        env, module = env or child_environment(), self.job.module
        ready = (
            self.job.imports_torch and not under and put_to_work(module, [self.folder], output.parent, env)
        )
        command = ready or [*under, *python_module(module, self.folder)]
        ending = run_child(command, output, lambda: stop(self.so_far) or self._overdue(), env)
        return ChildOutcome(ending, self.channel.entries())

    def give_turn(self, message: BaseModel) -> None:
        write_record(self.channel.turn, message)


def run_in_child(job: ChildJob, output: Path, patience_s: float, **how: Any) -> ChildOutcome:
    """Do a job in a child process. `how` is passed to Child.run."""
    with tempfile.TemporaryDirectory(prefix="gpt2prof-") as folder:
        return Child(job, Path(folder), patience_s).run(output, **how)
