"""The problem for the whole forward pass, and PyTorch's ways to run it."""

import ctypes
import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from gpt2_prof.bench.ops import attention_flops
from gpt2_prof.bench.problem import Entry, Problem
from gpt2_prof.bench.results import Case
from gpt2_prof.bench.timing import Call, replayed
from gpt2_prof.core.model import Shape
from gpt2_prof.core.precision import Precision, logit_limits
from gpt2_prof.measure.ceilings import tf32
from gpt2_prof.measure.library import ModelLibrary, c_arguments
from gpt2_prof.measure.reference import TorchGpt2
from gpt2_prof.measure.tokens import seeded_tokens


class Forward:
    def __init__(self, checkpoint: Path, device: str) -> None:
        self.checkpoint, self.device = checkpoint, device
        self.peer = TorchGpt2.peer(checkpoint, device)
        self.compiled: dict[Shape, Callable[[Tensor], Tensor]] = {}

    @cached_property
    def reference(self) -> TorchGpt2:
        return TorchGpt2(
            self.peer.config, {name: weight.double() for name, weight in self.peer.weights.items()}
        )

    def compile(self, shape: Shape) -> None:
        for weight in self.peer.weights.values():
            torch._dynamo.mark_static_address(weight)  # or else every replay would copy them first
        compiled = torch.compile(self.peer.logits, mode="reduce-overhead", fullgraph=True, dynamic=False)
        tokens = torch.zeros(shape.B, shape.T, dtype=torch.int64, device=self.device)
        with tf32(True):
            for _ in range(3):  # compile, record the graph, replay it
                compiled(tokens)
        self.compiled[shape] = compiled

    def problem(
        self, libraries: Mapping[str, ModelLibrary], shape: Shape, precision: Precision, held: ExitStack
    ) -> Problem:
        """`libraries` has a build for each layout."""
        config = self.peer.config
        host_tokens = seeded_tokens(shape, config.vocab, random.getrandbits(32))
        on_host = torch.tensor(list(host_tokens)).view(shape.B, shape.T)
        tokens = on_host.to(self.device)
        logits = torch.empty(shape.B, shape.T, config.padded_vocab, device=self.device)

        def unpadded(run: Callable[[Tensor], Tensor]) -> Callable[[], Tensor]:
            return lambda: run(tokens)[..., : config.vocab]

        def after_upload(run: Callable[[], Tensor]) -> Callable[[], Tensor]:
            """gpt2_forward takes its tokens from the host, so PyTorch does too."""
            return lambda: (tokens.copy_(on_host, non_blocking=True), run())[1]

        def entry(case: Case) -> Entry:
            library = libraries[case.layout or "aligned"]
            held.enter_context(library.model(self.checkpoint))
            call = partial(library.forward, host_tokens, shape)

            def output() -> Tensor:
                library.copy_logits(logits, logits.numel())
                return logits[..., : config.vocab]

            def poison() -> None:
                theirs = ctypes.c_void_p(library.c.gpt2prof_logits())
                library.c.gpt2prof_copy(
                    theirs, *c_arguments([logits.fill_(torch.nan)]), ctypes.c_size_t(logits.nbytes)
                )

            call()  # the first pass allocates the logits
            return Entry(call, output, poison)

        eager = unpadded(self.peer.logits)
        peers: dict[str, dict[str, Call]] = {
            f"torch-{precision}": {"eager": after_upload(eager), "CUDA graph": after_upload(replayed(eager))}
        }
        if shape in self.compiled and precision == "tf32":
            peers["torch-compile"] = {"reduce-overhead": after_upload(unpadded(self.compiled[shape]))}
        matrices = {name: n * k for name, (n, k) in config.matmuls.items()}
        products = matrices.pop("logits") + config.layers * sum(matrices.values())
        return Problem(
            entry=entry,
            expected=unpadded(self.reference.logits)(),
            limits=logit_limits(precision),
            peers=peers,
            bytes=4 * products + logits.nbytes,
            flops=2 * shape.tokens * products + config.layers * attention_flops(shape, config.channels),
            precision=precision,
        )
