"""Replaying the pass as a CUDA graph."""

from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.diagnoses.cases import PartCase, PassCase
from gpt2_prof.diagnoses.speed.launch_gaps import LaunchGaps
from gpt2_prof.diagnoses.speed.many_launches import ManyLaunches
from gpt2_prof.ops import PARTS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Idea, Plan


def _launches_in_loops(basis: Basis) -> float:
    """Return how many launches a plain repair would save, by batching the loops over the heads."""
    parts = basis.best.host.parts.values()
    looping = (part for part in parts if ManyLaunches.first_in(PartCase.of(basis.results, part)))
    return sum(part.launches - (part.calls or 0) for part in looping)


def bound(basis: Basis) -> Bound | None:
    gaps = next(LaunchGaps.detect(PassCase(basis.results, basis.best.host)), None)
    is_a_graph = basis.best.host.timeline and basis.best.host.timeline.graph_launches
    if not gaps or is_a_graph:
        return None
    ms, idle = gaps.ms * max(0, 1 - _launches_in_loops(basis) / gaps.launches), basis.best.host.idle_ms
    needs_repairs = _launches_in_loops(basis) or idle > 2 * ms
    return Bound(basis, ms, host_repairs_ms=max(0, idle - ms) if needs_repairs else 0)


def plan(best: Bound) -> Plan:
    basis, host = best.basis, best.basis.best.host
    launches = (len(host.timeline.launches) if host.timeline else 0) - (saved := _launches_in_loops(basis))
    why = f"Between the pass's {launches:,.0f} launches, the GPU is idle for about {duration(best.ms)}"
    why += f"{at(basis.shape)}."
    if best.host_repairs_ms:
        batched = ", with the loops over heads batched," if saved else ""
        why = (
            f"The GPU idles for {duration(host.idle_ms)} of a pass{at(basis.shape)}. Repaired host code"
            f"{batched} would still leave gaps between {launches:,.0f} launches."
        )
    calls = listed(f"`{work.call}`" for work in host.host_work[:3])
    library = ", cuBLAS through `cublasSetStream`" if basis.calls_library(*PARTS) else ""
    return Plan(
        why=why,
        steps=sentences(
            f"Every op would launch into one new stream{library}. `gpt2_forward` would record its ops, from "
            f"the encoder on{basis.call_lines('encoder', slice(1))}, with `cudaStreamBeginCapture` once for "
            "each shape, and then only copy the tokens in and call `cudaGraphLaunch`.",
            calls and f"The ops' calls of {calls} would have to go first, as they can stop the capture.",
        ),
        bound="If every gap closed",
        check="The logits must not change by a bit.",
        risk="a graph freezes pointers and sizes, while the generator keeps changing T",
    )


IDEA = Idea("cuda-graphs", "CUDA graph", "A CUDA graph for the whole pass", bound, plan)
