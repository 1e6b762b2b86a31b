"""The order of the measuring steps. `gpt2prof run` and the Slurm jobs both come through here."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.model import Shape
from gpt2_prof.core.processes import KERNEL_SWITCHES, START_UP_S, python_module, run_child, side_by_side
from gpt2_prof.measure.blame import Crowded
from gpt2_prof.measure.steps import RUNNERS, Runner
from gpt2_prof.measure.task import Task
from gpt2_prof.measure.verify_cases import COURSE_SHAPE
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import PROFILE_STEPS, Manifest, Settings, Step
from gpt2_prof.toolchain.gpu import driver_version, require_gpu, takes_several_processes

Say = Callable[[str], None]


def is_due(step: Step | None) -> bool:
    return step is not None and (step.unfinished or step.state == "unavailable")


@contextmanager
def sole_use_of(run: RunFolder) -> Iterator[None]:
    """Also turns the end of a Slurm job, or a lost connection, into an exit that stops our children."""
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(run.path / ".lock", wait=False))
        except BlockingIOError as error:
            raise InputError(f"another gpt2prof is working on {run.path}; wait for it, or stop it") from error
        for ending in (signal.SIGTERM, signal.SIGHUP):
            ignored = signal.getsignal(ending) == signal.SIG_IGN  # under nohup
            if threading.current_thread() is threading.main_thread() and not ignored:
                previous = signal.signal(ending, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, ending, previous)
        yield


def amended(recorded: Settings, tool_paths: Mapping[str, str], timeout_s: float) -> Settings:
    """With the two remedies that a step without a verdict may name: a tool's path, and more time."""
    settings = recorded.model_copy(deep=True)
    settings.tool_paths |= tool_paths
    # The default is no request: it must not undo a shorter limit that the run was given.
    if timeout_s != Settings().timeout_s:
        settings.timeout_s = max(timeout_s, recorded.timeout_s)
    return settings


def amend(run: RunFolder, tool_paths: Mapping[str, str], timeout_s: float) -> None:
    recorded = run.load().settings
    if amended(recorded, tool_paths, timeout_s) != recorded:
        with sole_use_of(run):
            manifest = run.load()
            manifest.settings = amended(manifest.settings, tool_paths, timeout_s)
            run.save(manifest)


def require_weights(manifest: Manifest) -> None:
    if manifest.origin == "imported":
        raise InputError("an imported run has no kernels to measure; start a new run")
    if not Path(manifest.settings.checkpoint).is_file():
        raise InputError(f"this run's weights ({manifest.settings.weights}) are not here; start a new run")


def adopt_gpu(manifest: Manifest, gpu: Gpu) -> None:
    """All of a run's figures come from one model of GPU, for which its kernels were built."""
    if manifest.gpu and manifest.gpu.name != gpu.name:
        raise InputError(
            f"this run began on {manifest.gpu.name}, not {gpu.name}; resume it there, or start a new one"
        )
    built = manifest.settings.arch.removeprefix("sm_").rstrip("a")
    major, minor = (gpu.compute_capability or "0.0").split(".")
    if built[:-1] != major or built[-1] > minor:
        raise InputError(
            f"the kernels are built for {manifest.settings.arch}, but {gpu.name} is sm_{major}{minor}; "
            "choose that --arch or site"
        )
    manifest.gpu = gpu
    for variable in KERNEL_SWITCHES:
        note = f"{variable}={os.environ.get(variable)} was set, which changes the kernels that run"
        if variable in os.environ and note not in manifest.notes:
            manifest.notes.append(note)
    if version := driver_version():
        manifest.tools["driver"] = version


def run_peers(run: RunFolder) -> Step:
    ending = run_child(
        python_module("gpt2_prof.measure.peers", str(run.path)), run.path / "peers.out", START_UP_S
    )
    if not ending.ok:
        raise InputError(f"measuring the ceilings and PyTorch {ending.describe()}; see peers.out")
    return Step(state="passed")


def variants_at_once(manifest: Manifest, gpu: Gpu) -> int:
    """How many variants can be checked side by side without running short of GPU memory or of cores."""
    if not gpu.memory_bytes or not takes_several_processes():
        return 1
    settings = manifest.settings
    tokens = max(COURSE_SHAPE.tokens, *(Shape.parse(shape).tokens for shape in settings.shapes))
    # The weights in float32 and float64; per token, copies of its logits and every layer's activations.
    per_token = 32 * settings.model.padded_vocab + 160 * settings.model.layers * settings.model.channels
    each = (1 << 30) + 3 * Path(settings.checkpoint).stat().st_size + tokens * per_token
    return max(1, min(gpu.memory_bytes // each, len(os.sched_getaffinity(0)) // 2))


@dataclass
class Progress:
    """Records each step in the manifest before and after it runs, so that any stop can be resumed."""

    run: RunFolder
    manifest: Manifest
    say: Say
    total: int
    done: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def attempt(self, label: str, step: Step, work: Callable[[], Step], shares_gpu: bool = False) -> None:
        with self.lock:
            step.state, step.detail, began = "running", "", time.monotonic()
            self.run.save(self.manifest)
        try:
            result = work()
        except InputError as error:
            if shares_gpu and isinstance(error, Crowded):
                self.say(f"{label}: short of time or memory beside the other variants, so it will run alone")
                return
            result = Step(state="unavailable", detail=str(error))
        with self.lock:
            step.state, step.detail, step.seconds = (
                result.state,
                result.detail,
                round(time.monotonic() - began, 1),
            )
            self.run.save(self.manifest)
            self.done += 1
            outcome = f"{step.state} in {step.seconds} s. {step.detail}".rstrip()
            self.say(f"[{self.done}/{self.total}] {label}: {outcome}")


def run_step(task: Task, runner: Runner) -> Step:
    if not task.variant.sound:
        return Step(state="skipped", detail=f"{task.variant.failed_steps[-1]} failed")
    if task.step in PROFILE_STEPS and is_due(task.variant.steps.get("verify")):
        raise InputError("the variant is not verified yet")
    task.output.unlink(missing_ok=True)
    return runner(task)


def execute(
    run: RunFolder, steps: Sequence[str], say: Say, runners: Mapping[str, Runner] = RUNNERS
) -> Manifest:
    """Do those of `steps` that have no verdict yet."""
    require_weights(run.load())
    gpu = require_gpu()
    with sole_use_of(run):
        manifest = run.load()
        adopt_gpu(manifest, gpu)
        run.save(manifest)

        due = [
            Task(run, manifest, v, name)
            for name in steps
            for v in manifest.variants
            if is_due(v.steps.get(name))
        ]
        peers = manifest.peers if "timing" in steps and is_due(manifest.peers) else None
        progress = Progress(run, manifest, say, len(due) + bool(peers))

        settled: set[tuple[str, str]] = set()

        def in_turn(tasks: list[Task], shares_gpu: bool = False) -> None:
            for task in tasks:
                step = task.variant.steps[task.step]
                work = partial(run_step, replace(task, shares_gpu=shares_gpu), runners[task.step])
                progress.attempt(f"{task.variant.name} {task.step}", step, work, shares_gpu)
                if step.unfinished:  # crowded out: this and the variant's later checks wait for the others
                    return
                settled.add((task.variant.name, task.step))

        # Checks can share the GPU. Measurements have it alone, and go step by step rather than variant
        # by variant, so that the times to be compared are taken close together.
        checks = [
            [t for t in due if t.variant is v and t.step not in PROFILE_STEPS] for v in manifest.variants
        ]
        workers = min(variants_at_once(manifest, gpu), sum(map(bool, checks)))
        if workers > 1:
            side_by_side([partial(in_turn, tasks, shares_gpu=True) for tasks in checks], workers)
        in_turn([task for task in due if (task.variant.name, task.step) not in settled])
        if peers:
            progress.attempt("ceilings and PyTorch", peers, partial(run_peers, run))
        return manifest
