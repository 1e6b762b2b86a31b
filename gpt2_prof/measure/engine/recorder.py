"""Keeping the manifest up to date while the steps run, so that a run can be resumed after any stop."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from gpt2_prof.core import InputError
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.processes import Say
from gpt2_prof.core.progress import never_silent
from gpt2_prof.core.signals import exiting_on_signals
from gpt2_prof.core.words import first_few
from gpt2_prof.measure.engine.blame import NeedsGpuAlone
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step


@contextmanager
def sole_use_of(run: RunFolder) -> Iterator[None]:
    """Lock the run. Meanwhile a job's end or a lost connection becomes an exit that stops our children."""
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(run.path / ".lock", wait=False))
        except BlockingIOError as error:
            raise InputError(f"another gpt2prof is working on {run.path}; wait for it, or stop it") from error
        stack.enter_context(exiting_on_signals())
        yield


@dataclass
class StepRecorder:
    run: RunFolder
    manifest: Manifest
    say: Say
    total: int
    done: int = 0
    running: list[str] = field(default_factory=list)  # the labels of the steps under way
    lock: threading.Lock = field(default_factory=threading.Lock)

    def attempt(self, label: str, step: Step, work: Callable[[], Step], shares_gpu: bool = False) -> None:
        """Do a step's work, and store its outcome in `step`. If it needs the GPU alone, it stays due."""
        with self.lock:
            step.state, step.detail, began = "running", "", time.monotonic()
            self.run.save(self.manifest)
        self.running.append(label)
        try:
            result = work()
        except InputError as error:
            if shares_gpu and isinstance(error, NeedsGpuAlone):
                self.say(f"{label}: short of time or memory beside the other variants, so it will run alone")
                return
            result = Step(state="unavailable", detail=str(error))
        finally:
            self.running.remove(label)
        with self.lock:
            for name, value in result:
                setattr(step, name, value)
            step.seconds = round(time.monotonic() - began, 1)
            self.run.save(self.manifest)
            self.done += 1
            outcome = f"{step.state} in {step.seconds} s. {step.detail}".rstrip()
            self.say(f"[{self.done}/{self.total}] {label}: {outcome}")


@contextmanager
def recording(run: RunFolder, manifest: Manifest, say: Say, total: int) -> Iterator[StepRecorder]:
    running: list[str] = []
    with never_silent(lambda: f"on {first_few(running) or 'the run'}", say) as tell:
        yield StepRecorder(run, manifest, tell, total, running=running)
