"""The child process that measures what gives the variants' times a scale: the ceilings, and PyTorch."""

from collections.abc import Iterator

import torch

from gpt2_prof.core.peers import Peer
from gpt2_prof.measure.ceilings import measure_ceilings
from gpt2_prof.measure.child import Channel, serve
from gpt2_prof.measure.jobs import PeersJob
from gpt2_prof.measure.peers import TorchPeer
from gpt2_prof.measure.timer import Effort, race, wall_clock
from gpt2_prof.ops.torch_calls import tf32
from gpt2_prof.runs.records import Peers, PeerTiming, Scenario
from gpt2_prof.workloads import PHASES
from gpt2_prof.workloads.model import TorchGpt2

PEER_EFFORT = Effort(0.4)


def time_pytorch(model: TorchGpt2, scenario: Scenario) -> Iterator[PeerTiming]:
    pytorch = TorchPeer(model, PHASES[scenario.phase], scenario.shape)
    for peer in (Peer.TORCH_FP32, Peer.TORCH_TF32):
        with tf32(peer is Peer.TORCH_TF32):
            for mode, action in pytorch.modes().items():
                (ms,) = race([action], wall_clock(torch.cuda.synchronize), PEER_EFFORT)
                yield PeerTiming(**scenario.model_dump(), peer=peer, mode=mode, tuned=True, ms=ms)


@torch.no_grad()
def measure_peers(job: PeersJob, channel: Channel) -> None:
    peers = Peers(ceilings=measure_ceilings(job.ceilings_library), timings=[])
    if job.checkpoint:
        model = TorchGpt2.peer(job.checkpoint, "cuda")
        peers.timings = [timing for scenario in job.scenarios for timing in time_pytorch(model, scenario)]
    channel.post(peers)


if __name__ == "__main__":
    serve(PeersJob, measure_peers)
