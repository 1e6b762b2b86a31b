"""What defines a workload: its phases, each with a driver, a reference and a PyTorch peer."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpt2_prof.core import ModelConfig, Shape, Work
from gpt2_prof.core.library import Action, ModelLibrary, Tokens, c_ints
from gpt2_prof.ops.encoder import with_special_tokens

if TYPE_CHECKING:
    from torch import Tensor

    from gpt2_prof.workloads.model import TorchGpt2


@dataclass(frozen=True)
class Phase:
    """A stretch of a workload that is verified, timed and profiled by itself.

    A phase that needs state, such as a filled cache, restores it in its actions' `prepare`.
    """

    name: str  # unique among all workloads, since it also names the NVTX range
    driver: Callable[[ModelLibrary, Tokens, Shape], Action]  # runs the team's code, which leaves the logits
    reference: Callable[[TorchGpt2, Tensor, Shape], Tensor]  # those logits, over the padded vocabulary
    peer: Callable[[TorchGpt2, Tensor, Shape], Action]  # PyTorch at its best; `run` returns the logits
    work: Callable[[Shape, ModelConfig], Work]  # its matrix products, and the bytes that must move
    # One call's work in each of its parts, by name. A part without it has no floor.
    part_work: Callable[[str, Shape, ModelConfig], Work | None] = lambda *_: None
    many_steps: bool = False  # it waits for the host between them, and its peer brings its own CUDA graphs


@dataclass(frozen=True)
class Workload:
    name: str
    phases: tuple[Phase, ...]
    unit: str  # what one timed repetition is, in the plural
    sanitized_shapes: tuple[Shape, ...]  # small ones
    entry_points: str = ""  # C++ for the model's shim, where `gpt2prof_model` is the team's GPT2
    # The phases and shapes to time, from the shapes that were asked for. By default, each phase at each.
    plan: Callable[[Sequence[Shape], ModelConfig], list[tuple[str, Shape]]] | None = None

    def planned(self, shapes: Sequence[Shape], model: ModelConfig) -> list[tuple[str, Shape]]:
        if self.plan:
            return self.plan(shapes, model)
        return [(phase.name, shape) for shape in shapes for phase in self.phases]


def seeded_tokens(shape: Shape, vocab: int, seed: int = 0) -> Tokens:
    """Return B rows of T + new tokens, the same for every variant and every run.

    Seed 0 gives those that are timed. Any other has the special tokens among its own.
    """
    generator = random.Random(seed)
    tokens = [int(generator.random() * vocab) for _ in range(shape.B * shape.length)]
    return c_ints(with_special_tokens(tokens, vocab) if seed else tokens)
