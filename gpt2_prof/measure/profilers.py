"""The nsys and ncu steps."""

from gpt2_prof.core.metrics import metric_names
from gpt2_prof.core.processes import START_UP_S, profiler_environment, run_child
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.nsys import kernel_launch_count, remove_environment
from gpt2_prof.measure.task import Command, Task
from gpt2_prof.runs.manifest import Step
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.toolchain.discovery import tool_output


def run_nsys(task: Task) -> Step:
    nsys, export = task.tool("nsys"), task.run.nsys_export(task.variant.name)
    export.unlink(missing_ok=True)
    # Exported under another name first, so that no export with an environment in it is ever left in place.
    fresh = export.with_name("fresh.sqlite")
    under: Command = [nsys, "profile", "-t", "cuda,nvtx", "--cuda-graph-trace=node"]
    under += ["-s", "none", "--cpuctxsw=none"]
    if "--discard-environment" in tool_output(nsys, "profile", "--help"):
        under.append("--discard-environment=true")
    under += ["-f", "true", "--export=sqlite", "-o", fresh.stem]
    try:
        outcome = task.run_passes(task.passes("nsys"), under=under)
        if not outcome.reached("done") or not fresh.exists():  # nsys exits 0 on most of its failures
            raise task.refusal(outcome.ending)
        launches = kernel_launch_count(fresh)
        remove_environment(fresh)
        fresh.with_suffix(".nsys-rep").replace(export.with_suffix(".nsys-rep"))
        fresh.replace(export)
    finally:
        for leftover in export.parent.glob(f"{fresh.stem}.*"):
            leftover.unlink()
    return Step(state="passed", detail=f"{launches} launches")


def run_ncu(task: Task) -> Step:
    settings, ncu, export = task.manifest.settings, task.tool("ncu"), task.run.ncu_export(task.variant.name)
    report = export.with_suffix(".ncu-rep")
    for stale in (export, report):
        stale.unlink(missing_ok=True)
    under: Command = [ncu, "--clock-control", "none", "--cache-control", "all"]
    under += ["--nvtx", "--profile-from-start", "off"]
    metrics = [*metric_names(settings.arch), *(name for one in TECHNIQUES.values() for name in one.counters)]
    under += ["--metrics", ",".join(dict.fromkeys(metrics)), "-f", "-o", report.stem]
    if settings.ncu_set == "full":
        under += ["--set", "full"]
    outcome = task.run_passes(task.passes("ncu"), under=under, slowdown=10)
    if not outcome.reached("done") or not outcome.ending.ok or not report.exists():
        raise task.refusal(outcome.ending)
    to_csv: Command = [ncu, "-i", report.name, "--csv", "--page", "raw", "--print-units", "base"]
    if not (ending := run_child(to_csv, export, START_UP_S, profiler_environment())).ok:
        raise task.refusal(ending)
    return Step(state="passed", detail=f"{len(read_ncu(export).launches)} launches")
