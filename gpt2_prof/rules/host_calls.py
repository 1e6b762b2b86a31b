"""The rule against making a handle, allocating or synchronizing every time an op runs."""

import os
from collections.abc import Iterator

from gpt2_prof.core.places import Place
from gpt2_prof.core.words import first_few
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.source.call_kinds import CallKind, kind_of, plain_name
from gpt2_prof.source.queries import HostCall
from gpt2_prof.toolchain.build import Build
from gpt2_prof.workspace.variants import Workspace

ADVICE = {
    CallKind.HANDLE: (
        "an op makes a handle or stream on every call",
        "use the global cublas_handle and the default stream",
    ),
    CallKind.ALLOCATION: ("an op allocates on every call", "allocate once and keep the buffer"),
    CallKind.SYNCHRONIZE: (
        "an op waits for the GPU on every call",
        "launches in a stream are already ordered",
    ),
}


def repeated_calls(build: Build) -> Iterator[HostCall]:
    """Yield the wasteful calls that an op makes every time.

    The source says where a call is and whether it repeats, and the build says whether it was compiled.
    """
    code = build.sources.code
    for name, op in MODEL_OPS.items():
        if compiled := {plain_name(symbol) for symbol in build.program.ops[name].imported if kind_of(symbol)}:
            yield from (call for call in code.calls(op.function) if call.name in compiled and not call.once)


def host_call_warnings(build: Build, baseline: Build, workspace: Workspace) -> Iterator[RuleResult]:
    sources = build.sources
    calls = list(repeated_calls(build))
    if calls and sources.variant.overlays:
        inherited = sources.contents.keys() - sources.changed_from(baseline.sources)
        # An overlay may be the first to call a helper that lies in a file of the baseline.
        told = {call.place for call in (repeated_calls(baseline) if baseline.ok else calls)}
        calls = [call for call in calls if call.place.file not in inherited or call.place not in told]
    looped = {call.place for call in calls if call.loop}

    def own_place(call: HostCall) -> Place:
        return Place(os.path.relpath(sources.origins[call.place.file], workspace.root), call.place.line)

    def described(call: HostCall) -> str:
        file, line = own_place(call)
        return f"{call.name} at {file}:{line}{' (in a loop)' if call.place in looped else ''}"

    for kind, (problem, remedy) in ADVICE.items():
        if found := {described(call): own_place(call) for call in calls if kind_of(call.name) is kind}:
            where, places = first_few(list(found)), list(found.values())
            yield RuleResult.of("host-calls", "warning", f"{where}: {problem}", remedy, places=places)
