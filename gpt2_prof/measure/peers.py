"""The child process that measures what gives the variants' times a scale: the ceilings, and PyTorch."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import torch

from gpt2_prof.core.model import Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.ceilings import measure_ceilings, tf32
from gpt2_prof.measure.passes import time_passes
from gpt2_prof.measure.reference import TorchGpt2
from gpt2_prof.measure.tokens import seeded_tokens
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.records import Peers, PeerTiming

BUDGET_S = 0.4


def captured(work: Callable[[], object]) -> Callable[[], object]:
    """The same work as one CUDA graph, which spares PyTorch its Python."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def wall_clock_ms(work: Callable[[], object]) -> list[float]:
    """Timed as the variants are: from the call until the GPU is idle."""

    def one_pass() -> None:
        work()
        torch.cuda.synchronize()

    one_pass()
    return time_passes(one_pass, BUDGET_S)


@torch.no_grad()
def time_pytorch(model: TorchGpt2, shape: Shape, peer: str) -> list[PeerTiming]:
    tokens = torch.tensor(list(seeded_tokens(shape, model.config.vocab)), device="cuda").view(
        shape.B, shape.T
    )
    with tf32(peer == "torch-tf32"):
        modes: dict[Literal["eager", "graph"], Callable[[], object]] = {"eager": lambda: model.logits(tokens)}
        modes["graph"] = captured(modes["eager"])
        return [
            PeerTiming(peer=peer, mode=mode, shape=str(shape), ms=wall_clock_ms(work))
            for mode, work in modes.items()
        ]


def main() -> None:
    run = RunFolder(Path(sys.argv[1]))
    settings = run.load().settings
    ceilings = measure_ceilings(run.ceilings_library)
    model = TorchGpt2.peer(Path(settings.checkpoint), "cuda")
    timings = [
        timing
        for shape in settings.shapes
        for peer in ("torch-fp32", "torch-tf32")
        for timing in time_pytorch(model, Shape.parse(shape), peer)
    ]
    write_record(run.peers, Peers(ceilings=ceilings, timings=timings))


if __name__ == "__main__":
    main()
