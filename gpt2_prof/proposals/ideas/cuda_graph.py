"""Replaying the pass as a CUDA graph."""

from gpt2_prof.core import PEER_MODES
from gpt2_prof.core.units import times
from gpt2_prof.core.words import listed, named, sentences
from gpt2_prof.diagnoses.cases import PartCase, PassCase
from gpt2_prof.diagnoses.speed.launch_gaps import LaunchGaps
from gpt2_prof.diagnoses.speed.many_launches import ManyLaunches
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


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
    return Bound(basis, gaps.ms * max(0, 1 - _launches_in_loops(basis) / gaps.launches))


def argue(best: Bound) -> Argument:
    results, host = best.basis.results, best.basis.best.host
    launches, host_work = (host.timeline.launches, host.timeline.host_work) if host.timeline else ((), [])
    calls = listed(f"`{work.call}`" for work in host_work[:3])
    between = f"{named(host.variant)}'s {len(launches):,} launches the GPU is"
    if saved := _launches_in_loops(best.basis):
        between = (
            f"the {len(launches) - saved:,.0f} launches left once its loops are batched, the GPU would be"
        )
    why = (
        f"Between {between} idle for "
        f"{best.basis.time_and_share(best.ms)}{calls and f', without the gaps around {calls}'}."
    )
    if peer := results.fastest_peer(host.shape, like=host) if host.arithmetic else None:
        eager, graph = (results.peers.get(peer._replace(mode=mode)) for mode in PEER_MODES)
        alike = {*host.arithmetic} == {peer.peer.precision.upper()}
        if alike and eager and graph and (gain := eager.ms / graph.ms) > 1.2:
            why += (
                f" PyTorch, which launches from Python, gains {times(gain)} from a graph at this shape and "
                "precision."
            )
    closing = sentences(
        "At best every gap closes.",
        bool(best.basis.best.borrowed)
        and f"They were measured in {named(host.variant)} alone; beside faster kernels the host has less "
        "time to queue launches, so they may be longer.",
    )
    return Argument(
        why, closing, calls and f"This pass calls {calls} inside its ops, which would stop the capture."
    )


PLAN = Plan(
    how="Move all launches from the default stream to a new one, record a pass with "
    "`cudaStreamBeginCapture`, and replay it with one `cudaGraphLaunch`. Keep a graph for each shape, and "
    "copy the tokens in before the replay.",
    risk="A graph freezes pointers and sizes. Generation changes T at every step, so T must be padded to a "
    "few sizes.",
    check="The logits must not change by a single bit. The pass should shorten by the gaps.",
)
IDEA = Idea(
    "cuda-graphs",
    "CUDA graph",
    "Replay the pass as a CUDA graph",
    bound,
    argue,
    PLAN,
    with_cublas=PLAN._replace(how=f"Give cuBLAS a stream with `cublasSetStream`. {PLAN.how}"),
)
