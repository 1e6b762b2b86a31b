"""One file for each way of running the whole model. docs/development.md shows how to add one."""

from importlib import import_module

from gpt2_prof.workloads.workload import Workload

MODULES = ("forward", "generate")
_DEFINED: list[Workload] = [import_module(f"{__name__}.{name}").WORKLOAD for name in MODULES]
WORKLOADS = {workload.name: workload for workload in _DEFINED}
PHASES = {phase.name: phase for workload in WORKLOADS.values() for phase in workload.phases}
BENCH_PHASES = [name for name, phase in PHASES.items() if not phase.many_steps]
WORKLOAD_OF_PHASE = {phase.name: name for name, workload in WORKLOADS.items() for phase in workload.phases}
