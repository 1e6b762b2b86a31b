"""The order of the measuring steps. `gpt2prof run` and the Slurm jobs both come through here."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from gpt2_prof.errors import InputError
from gpt2_prof.measure.steps import RUNNERS, Runner, Task
from gpt2_prof.paths import exclusive
from gpt2_prof.processes import START_UP_S, python_module, run_child
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import PROFILE_STEPS, Gpu, Manifest, Step
from gpt2_prof.toolchain.gpu import driver_version, require_gpu

Say = Callable[[str], None]


def is_due(step: Step | None) -> bool:
    return step is not None and (step.unfinished or step.state == "unavailable")


@contextmanager
def sole_use_of(run: RunFolder) -> Iterator[None]:
    """Also turns SIGTERM, which is how Slurm ends a job, into an exit that stops our children."""
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(run.path / ".lock", wait=False))
        except BlockingIOError as error:
            raise InputError(f"another gpt2prof is working on {run.path}; wait for it, or stop it") from error
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield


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
            f"the kernels are built for {manifest.settings.arch}, but {gpu.name} is sm_{major}{minor}; choose that --arch or site"
        )
    manifest.gpu = gpu
    if version := driver_version():
        manifest.tools["driver"] = version


def run_peers(run: RunFolder) -> Step:
    ending = run_child(
        python_module("gpt2_prof.measure.peers", str(run.path)), run.path / "peers.out", START_UP_S
    )
    if not ending.ok:
        raise InputError(f"measuring the ceilings and PyTorch {ending.describe()}; see peers.out")
    return Step(state="passed")


def execute(
    run: RunFolder, steps: Sequence[str], say: Say, runners: Mapping[str, Runner] = RUNNERS
) -> Manifest:
    """Do those of `steps` that have no verdict yet. The manifest is saved around each, so any stop can be resumed."""
    with sole_use_of(run):
        manifest = run.load()
        if not Path(manifest.settings.checkpoint).is_file():
            raise InputError(
                f"this run's weights ({manifest.settings.weights}) are not on this machine; start a new run"
            )
        adopt_gpu(manifest, require_gpu())

        # Step by step rather than variant by variant, so that the times to be compared are taken close together.
        due = [
            (name, variant)
            for name in steps
            for variant in manifest.variants
            if is_due(variant.steps.get(name))
        ]
        peers = manifest.peers if "timing" in steps and is_due(manifest.peers) else None
        total = len(due) + bool(peers)

        def attempt(number: int, label: str, step: Step, work: Callable[[], Step]) -> None:
            step.state, step.detail, began = "running", "", time.monotonic()
            run.save(manifest)
            try:
                result = work()
            except InputError as error:
                result = Step(state="unavailable", detail=str(error))
            step.state, step.detail, step.seconds = (
                result.state,
                result.detail,
                round(time.monotonic() - began, 1),
            )
            run.save(manifest)
            say(f"[{number}/{total}] {label}: {step.state} in {step.seconds} s. {step.detail}".rstrip())

        for number, (name, variant) in enumerate(due, 1):
            step = variant.steps[name]
            if not variant.sound:
                step.state, step.detail = "skipped", f"{variant.failed_steps[-1]} failed"
            elif name in PROFILE_STEPS and is_due(variant.steps.get("verify")):
                step.state, step.detail = "unavailable", "the variant is not verified yet"
            else:
                task = Task(run, manifest, variant, name)
                task.output.unlink(missing_ok=True)
                attempt(number, f"{variant.name} {name}", step, partial(runners[name], task))
        if peers:
            attempt(total, "ceilings and PyTorch", peers, partial(run_peers, run))
        run.save(manifest)
        return manifest
