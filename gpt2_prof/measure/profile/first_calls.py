"""The launches that ncu will meet in a variant, as its trace foretells them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from gpt2_prof.core import InputError, Shape
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import Launch
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.ops import OTHER, attention
from gpt2_prof.runs.export_rows import nsys_rows
from gpt2_prof.runs.keys import place_of
from gpt2_prof.runs.restructuring import needs_trace
from gpt2_prof.workloads.generate import DECODE

ALIKE = ["kernel_full", "blocks", "threads"]
MOST_ALIKE = 16  # launches in one call of an op. ncu takes half a second for each.


@dataclass(frozen=True)
class Foretold:
    """Two are equal if the same code is launched in the same way, from the same source."""

    label: str = field(compare=False)  # its pass's range: "PHASE SHAPE"
    given: str  # what its op is given. For most that is only so many tokens, whatever the phase.
    site: str
    number: int  # within its op's call
    kernel_full: str
    blocks: int
    threads: int
    shared_bytes: int
    code: str | None  # its op's digest, which also covers the host code that gives it its arguments
    ns: int = field(compare=False)

    @property
    def kernel(self) -> str:
        return short_name(self.kernel_full)

    @property
    def call(self) -> tuple[str, str]:
        return self.label, self.site


def _given(phase: str, shape: str, site: str) -> str:
    if site in (attention.OP.name, OTHER):
        return f"{phase} {shape}"
    parsed = Shape.parse(shape, with_new=True)
    return str(Shape(parsed.B, 1 if phase == DECODE else parsed.T))


def traced_launches(task: Task) -> pd.DataFrame | None:
    """Return the kernels of each first traced pass, or None. Only with them may ncu leave launches out."""
    name, traces = task.variant.name, task.shared.traces
    if task.variant.state("nsys") != "passed":
        return None
    with task.shared.lock:
        if name not in traces:
            try:
                launches = nsys_rows(task.run, task.manifest, name)["launches"]
            except (InputError, FileNotFoundError):  # a lost trace is no reason to go without counters
                return None
            traces[name] = launches[(launches["kind"] == "kernel") & (launches["pass_index"] == 0)]
        return traces[name]


def launch_limit(kernels: pd.DataFrame) -> int | None:
    """Return how many launches of one configuration to profile, if an op has very many."""
    if kernels.groupby(["phase", "shape", "call_index", *ALIKE], observed=True).size().max() <= MOST_ALIKE:
        return None
    # ncu counts each kernel and configuration over the whole process, where several ops may share one.
    users = kernels.drop_duplicates(["phase", "shape", "site", *ALIKE]).groupby(ALIKE, observed=True).size()
    return int(users.max())


def foretold(task: Task) -> list[Foretold]:
    """Return the launches of each op's first call and those outside any, in order; none if unsure."""
    kernels, variant = traced_launches(task), task.variant
    if kernels is None or needs_trace(kernels):
        return []
    profiled = {(scenario.phase, str(scenario.shape)) for scenario in task.scenarios("ncu")}
    first_call = kernels.groupby(["phase", "shape", "site"], observed=True)["call_index"].transform("min")
    first = kernels[kernels["call_index"] == first_call].sort_values("correlation")
    first = first[
        [(phase, shape) in profiled for phase, shape in zip(first["phase"], first["shape"], strict=True)]
    ]
    if limit := launch_limit(kernels):
        first = first[first.groupby([*ALIKE, "shared_bytes"], observed=True).cumcount() < limit]
    numbers = first.groupby(["phase", "shape", "site"], observed=True).cumcount()
    rows: Any = first.assign(number=numbers).itertuples()

    return [
        Foretold(
            f"{row.phase} {row.shape}",
            _given(row.phase, row.shape, row.site),
            *(row.site, row.number, row.kernel_full, row.blocks, row.threads, row.shared_bytes),
            code=variant.paths.digests.get(row.op),
            ns=row.duration_ns - row.waited_ns,
        )
        for row in rows
    ]


def came_true(expected: Sequence[Foretold], launches: Sequence[Launch], task: Task) -> bool:
    """Whether ncu met these kernels at these places, and no others."""
    places = (place_of(launch.ranges, task.manifest.settings.model) or {} for launch in launches)
    return [(launch.kernel, launch.call) for launch in expected] == [
        (short_name(launch.kernel), (f"{place.get('phase')} {place.get('shape')}", place.get("site")))
        for launch, place in zip(launches, places, strict=True)
    ]
