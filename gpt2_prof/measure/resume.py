"""When an earlier run is continued instead of starting a new one, and what may change on the way."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.processes import TIMEOUT_S, Say
from gpt2_prof.measure.engine.memory import fitted
from gpt2_prof.measure.engine.recorder import sole_use_of
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Settings, Step

DEVICE_LINK = "-rdc=true"


def amended(recorded: Settings, tool_paths: Mapping[str, str], timeout_s: float) -> Settings:
    """Return the settings with new tool paths and a longer timeout. Nothing else may change."""
    settings = recorded.model_copy(deep=True)
    settings.tool_paths |= tool_paths
    # The default timeout must not replace a shorter one that the run was given.
    if timeout_s != TIMEOUT_S:
        settings.timeout_s = max(timeout_s, recorded.timeout_s)
    return settings


def amend(run: RunFolder, tool_paths: Mapping[str, str], timeout_s: float) -> None:
    recorded = run.load().settings
    if amended(recorded, tool_paths, timeout_s) != recorded:
        with sole_use_of(run):
            manifest = run.load()
            manifest.settings = amended(manifest.settings, tool_paths, timeout_s)
            run.save(manifest)


def require_runnable(manifest: Manifest) -> None:
    """Refuse a run whose kernels can't be executed here."""
    if manifest.origin == "imported":
        raise InputError("an imported run has no kernels to measure; start a new run")
    if not manifest.has_current_libraries:
        raise InputError(
            f"this run's kernels were built by gpt2prof {manifest.tool_version}, and can't be run any more; "
            "start a new run"
        )
    if not Path(manifest.settings.checkpoint).is_file():
        raise InputError(f"this run's weights ({manifest.settings.weights}) are not here; start a new run")


def require_finished(run: RunFolder) -> None:
    if run.load().unfinished:
        raise InputError(
            f"{run.path.name} is not finished; `gpt2prof status {run.path.name}` says what it lacks"
        )


def _choose_repairs(run: RunFolder, wanted: bool) -> None:
    """Have a run that is resumed try repairs or not, as it is now asked to."""
    manifest = run.load()
    if manifest.kind == "whole" and wanted != bool(manifest.repairs):
        with suppress(InputError), sole_use_of(run):  # a job that is at work on it keeps its own choice
            manifest = run.load()
            manifest.repairs = Step() if wanted else None
            run.save(manifest)


def find_resumable(request: RunRequest) -> RunFolder | None:
    """Return the latest run of the same sources and settings, if it can be continued."""
    flags = {*request.options.flags, DEVICE_LINK}  # a build adds this flag itself if the code needs it
    wanted = [(v.name, request.sources[v].digest, {*flags, *v.flags}) for v in request.variants]
    for run in RunFolder.all(request.runs_dir):
        try:
            manifest = run.load()
        except InputError:
            continue
        found = [(v.name, v.source_hash, {*v.flags, DEVICE_LINK}) for v in manifest.asked_for]
        same_steps = not request.ops or all(set(v.steps) == set(request.steps) for v in manifest.variants)
        is_alike = found == wanted and same_steps
        if is_alike and manifest.settings == fitted(request.settings, manifest.settings.memory_bytes):
            can_run = manifest.has_current_libraries and (run.path / "build").is_dir()
            was_trying = request.tries_repairs and manifest.repairs and manifest.repairs.state == "running"
            has_work = was_trying or any(step.cut_short for step in manifest.every_step)
            return run if has_work and can_run else None
    return None


def resume_or_prepare(
    request: RunRequest, fresh: bool, say: Say, gpu: Gpu | None = None, jobs: int | None = None
) -> RunFolder:
    """Return the run to continue, or else a new one. `gpu` is the one that will measure, if known."""
    run = None if fresh else find_resumable(request)
    if not run or (gpu and (began_on := run.load().gpu) and began_on.name != gpu.name):
        return prepare_run(request, request.runs_dir, say, jobs, fresh)
    say(f"Resuming {run.path.name}, which has the same sources and settings; --fresh would start anew")
    _choose_repairs(run, request.tries_repairs)
    return run
