"""Taking a variant's counters from an earlier run, when nothing that they depend on has changed.

Verdicts, times and traces are never reused.
"""

import filecmp
import shutil
from contextlib import suppress

from gpt2_prof.core import InputError, cublas
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step
from gpt2_prof.runs.profiles import read_counters

MOST_RUNS_SEARCHED = 10


def _conditions(manifest: Manifest, name: str) -> object:
    settings, variant = manifest.settings, manifest.record(name)
    tools = [manifest.tools.get(tool) for tool in ("ncu", "driver", cublas.TOOL)]
    asked = settings.checkpoint, settings.model, settings.ncu_set, manifest.scenarios_of(variant)
    machine = manifest.tool_version, manifest.gpu, tools, manifest.switches
    return machine, asked, variant.files, variant.state("nsys"), variant.state("window")


def _copy(task: Task, run: RunFolder, earlier: Manifest) -> Step:
    name, theirs = task.variant.name, earlier.record(task.variant.name)
    launches = len(read_counters(run, theirs).launches)  # a damaged export is not worth having
    task.run.results(name).mkdir(parents=True, exist_ok=True)
    for path in (run.ncu_export(name), run.record(name, "lines"), *run.results(name).glob("*.ncu-rep*")):
        shutil.copyfile(path, task.run.results(name) / path.name)
    task.variant.ncu_skips_launches = theirs.ncu_skips_launches
    task.variant.counter_notes = theirs.counter_notes
    task.variant.counters_from = theirs.counters_from or earlier.created
    return Step(
        state="passed", detail=f"unchanged since {run.path.name}, so its counters are kept", launches=launches
    )


def reused_counters(task: Task) -> Step | None:
    """Copy the counters of a recent run with the same library, byte for byte. None if there is none."""
    name, manifest = task.variant.name, task.manifest
    if manifest.fresh or manifest.kind != "whole":
        return None
    for run in RunFolder.all(task.run.path.parent)[:MOST_RUNS_SEARCHED]:
        with suppress(InputError, OSError):
            earlier = run.load()
            if (
                any(variant.name == name and variant.state("ncu") == "passed" for variant in earlier.variants)
                and _conditions(earlier, name) == _conditions(manifest, name)
                and filecmp.cmp(run.library(name), task.run.library(name), shallow=False)
            ):
                return _copy(task, run, earlier)
    return None
