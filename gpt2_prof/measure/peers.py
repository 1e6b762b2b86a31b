"""PyTorch running one phase of a workload: the same peer for `run` and for `bench`."""

from collections.abc import Callable

import torch

from gpt2_prof.core.library import Action
from gpt2_prof.core.peers import PeerMode
from gpt2_prof.core.shapes import Shape
from gpt2_prof.ops.torch_calls import replayed, tf32
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.workload import Phase


class TorchPeer:
    def __init__(self, model: TorchGpt2, phase: Phase, shape: Shape) -> None:
        self.model, self.tokens = model, model.tokens(shape)
        self.on_host, self.eager = self.tokens.cpu(), phase.peer(model, self.tokens, shape)

    def _after_upload(self, run: Callable[[], object]) -> Action:
        """gpt2_forward takes its tokens from the host, so PyTorch does too."""
        return Action(
            lambda: (self.tokens.copy_(self.on_host, non_blocking=True), run())[1], self.eager.prepare
        )

    def modes(self) -> dict[PeerMode, Action]:
        """The graph keeps the precision that is allowed while this is called."""
        self.eager.prepare()
        return {
            "eager": self._after_upload(self.eager.run),
            "graph": self._after_upload(replayed(self.eager.run)),
        }

    def compiled(self) -> Action:
        """In TF32. Compiling takes about half a minute."""
        for tensor in (self.tokens, *self.model.weights.values()):
            torch._dynamo.mark_static_address(tensor)  # or else every replay would copy them first
        run = torch.compile(self.eager.run, mode="reduce-overhead", fullgraph=True, dynamic=False)
        with tf32(True):
            for _ in range(3):  # compile, record the graph, replay it
                self.eager.prepare()
                run()
        return self._after_upload(run)
