"""PyTorch as the peer of a workload, and the child process that times it and measures the GPU's ceilings."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch

from gpt2_prof.core import Peer, PeerMode, Shape
from gpt2_prof.core.library import Action, Call
from gpt2_prof.core.work import TF32_RATE
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import CUBLAS_WORKSPACE, PEER_SETTINGS, PeersJob
from gpt2_prof.measure.timing.ceilings import measure_ceilings
from gpt2_prof.measure.timing.timer import Effort, race, wall_clock
from gpt2_prof.ops.torch_calls import replayed, tf32
from gpt2_prof.runs.timings import Measurement, Scenario, Timings
from gpt2_prof.workloads import PHASES
from gpt2_prof.workloads.generate import GENERATE
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.workload import Phase


class TorchPeer:
    def __init__(self, model: TorchGpt2, phase: Phase, shape: Shape) -> None:
        self.model, self.tokens = model, model.tokens(shape)
        self.on_host, self.eager = self.tokens.cpu(), phase.peer(model, self.tokens, shape)

    def after_upload(self, run: Call) -> Action:
        """Return an action that first copies the tokens from the host, as gpt2_forward does."""
        upload = partial(self.tokens.copy_, self.on_host, non_blocking=True)
        return Action(lambda: (upload(), run())[1], self.eager.prepare)

    def _run_eagerly(self) -> object:
        """Run without cuBLAS's workspace variable, which costs an eager pass much host time."""
        os.environ.pop(CUBLAS_WORKSPACE, None)
        result = self.eager.run()
        os.environ.update(PEER_SETTINGS)
        return result

    def modes(self) -> dict[PeerMode, Action]:
        """Return the eager pass and its graph, which keeps the precision that is allowed now."""
        self.eager.prepare()
        graph = replayed(self.eager.run)
        return {"eager": self.after_upload(self._run_eagerly), "graph": self.after_upload(graph)}

    def compiled(self) -> Action:
        """Return the pass under torch.compile, in TF32. Compiling takes about half a minute."""
        for tensor in (self.tokens, *self.model.weights.values()):
            torch._dynamo.mark_static_address(tensor)  # or else every replay would copy them first
        run = torch.compile(self.eager.run, mode="reduce-overhead", fullgraph=True, dynamic=False)
        with tf32(True):
            for _ in range(3):  # compile, record the graph, replay it
                self.eager.prepare()
                run()
        return self.after_upload(run)


PEER_EFFORT = Effort(0.4, until_steady=True)


def time_pytorch(models: Mapping[Peer, TorchGpt2], scenario: Scenario) -> Iterator[Measurement]:
    phase = PHASES[scenario.phase]
    for peer, model in models.items():
        with tf32(peer is Peer.TORCH_TF32):
            pytorch = TorchPeer(model, phase, scenario.shape)
            modes: dict[PeerMode, Action] = (
                {"graph": pytorch.after_upload(pytorch.eager.run)} if phase.many_steps else pytorch.modes()
            )
            for mode, action in modes.items():
                if mode == "eager" and scenario.workload == GENERATE:  # it would only time Python
                    continue
                (ms,) = race([action], wall_clock(torch.cuda.synchronize), PEER_EFFORT)
                yield Measurement(**scenario.model_dump(), peer=peer, mode=mode, tuned=True, ms=ms)


@torch.no_grad()
def measure_peers(job: PeersJob, channel: Channel) -> None:
    models: dict[Peer, TorchGpt2] = {}
    if job.checkpoint:
        models[Peer.TORCH_FP32] = model = TorchGpt2.peer(job.checkpoint, "cuda")
        models[Peer.TORCH_TF32] = model
        if job.with_fp16:  # only in FP16 is fused attention the faster for a single query
            models[Peer.TORCH_FP16] = replace(model.converted(torch.float16), fuses_decode_attention=True)
    with channel.gpu_alone():
        peers = Timings(ceilings=measure_ceilings(job.ceilings_library), timings=[])
        if TF32_RATE not in peers.ceilings:
            models.pop(Peer.TORCH_TF32, None)
        for scenario in job.scenarios:
            torch.cuda.empty_cache()
            peers.timings += time_pytorch(models, scenario)
        torch.cuda.empty_cache()
    channel.post(peers)


if __name__ == "__main__":
    serve(PeersJob, measure_peers)
