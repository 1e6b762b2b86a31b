"""Keeping the manifest up to date while the steps run, so that a run can be resumed after any stop."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from gpt2_prof.core import InputError
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.processes import Say, seconds_to_deadline
from gpt2_prof.core.progress import never_silent, rough_time
from gpt2_prof.core.signals import exiting_on_signals
from gpt2_prof.core.words import first_few
from gpt2_prof.measure.engine.blame import NeedsGpuAlone
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step

TRUSTED_S = 20  # the estimates weigh as much as so many seconds of steps, which steadies the pace
WORTH_SAYING_S = 20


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
    running: list[str] = field(default_factory=list)  # the labels of the steps under way
    left: dict[str, float] = field(default_factory=dict)  # the expected seconds of those not done, by label
    done: list[float] = field(default_factory=list)  # the same of the others
    pace: float = 1  # the time that steps have taken, over that which was expected
    began: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.earlier_s = self.manifest.seconds

    def expect(self, left: dict[str, float]) -> None:
        """Note the steps that are left. None may be running, since only then is the pace known."""
        self.left = left
        self.pace = (time.monotonic() - self.began + TRUSTED_S) / (sum(self.done) + TRUSTED_S)

    def time_left(self) -> str:
        seconds = min(self.pace * sum(self.left.values()), seconds_to_deadline())
        return f"about {rough_time(seconds)} left" if seconds >= WORTH_SAYING_S else ""

    def attempt(self, label: str, step: Step, work: Callable[[], Step], shares_gpu: bool = False) -> bool:
        """Do a step's work, and store its outcome in `step`. Return False if it needs the GPU alone."""
        with self.lock:
            step.state, step.detail, began = "running", "", time.monotonic()
            self.run.save(self.manifest)
        self.running.append(label)
        try:
            if seconds_to_deadline() < 0:
                raise OutOfTime
            result = work()
        except InputError as error:
            if shares_gpu and isinstance(error, NeedsGpuAlone):
                self.say(f"{label}: short of time or memory beside the other variants, so it will run alone")
                return False
            result = Step(state="unavailable", detail=str(error), out_of_time=isinstance(error, OutOfTime))
        finally:
            self.running.remove(label)
        with self.lock:
            for name, value in result:
                setattr(step, name, value)
            step.seconds = round(time.monotonic() - began, 1)
            if step is not self.manifest.repairs:
                self.manifest.seconds = round(self.earlier_s + time.monotonic() - self.began, 1)
            self.run.save(self.manifest)
            self.done.append(self.left.pop(label, 0))
            count = f"{len(self.done)}/{len(self.done) + len(self.left)}"
            outcome = f"{step.state} in {step.seconds} s. {step.detail}".rstrip()
            self.say(f"[{', '.join(filter(None, [count, self.time_left()]))}] {label}: {outcome}")
        return True


@contextmanager
def recording(run: RunFolder, manifest: Manifest, say: Say) -> Iterator[StepRecorder]:
    running: list[str] = []
    with never_silent(lambda: f"on {first_few(running) or 'the run'}", say) as tell:
        yield StepRecorder(run, manifest, tell, running)
