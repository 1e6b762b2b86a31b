"""Generating text: a prompt, and then one token at a time. A shape such as 4x64+32 is batch x prompt + new.

`prefill` is the prompt, up to the first new token. `decode` is one step, whose token is the shape's last,
so 4x255+1 has a context of 256. `sequence` is all of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING

from gpt2_prof.core import FLOAT, InputError, ModelConfig, Shape, Work
from gpt2_prof.core.library import Action, ModelLibrary, Refused, Tokens
from gpt2_prof.core.shapes import MAX_TOKENS
from gpt2_prof.ops import PARTS, attention
from gpt2_prof.workloads import forward
from gpt2_prof.workloads.generator import Generator
from gpt2_prof.workloads.workload import Phase, Workload

if TYPE_CHECKING:
    from torch import Tensor

    from gpt2_prof.workloads.model import TorchGpt2

GENERATE, PREFILL, DECODE, SEQUENCE = "generate", "prefill", "decode", "sequence"
COURSE_GENERATION = Shape(4, 64, 32)  # the default of the course's test of the cache
COMPETITION = (
    *(Shape(1, prompt, new) for new in (50, 100) for prompt in (6, 64, 123)),
    *(Shape(1, 123, new) for new in (200, 500)),
    *(Shape(4, prompt, 50) for prompt in (6, 64, 123)),
    *(Shape(batch, 123, 200) for batch in (4, 8, 16, 32)),
)
CONTEXTS = (256, 512)  # that are timed between the shortest and the longest
LONG_CONTEXT_TOKENS = 4096  # in all sequences. Recomputing more would outgrow an A40 in the course's model.


class Method(StrEnum):
    RECOMPUTE = "recompute"
    GLOBALS = "globals"  # a KV cache behind the course's five globals
    OWN_LOOP = "own loop"  # gpt2_step

    @property
    def has_cache(self) -> bool:
        return self is not Method.RECOMPUTE


def parse_generation(text: str) -> Sequence[Shape]:
    if text.strip() == "competition":
        return COMPETITION
    remedy = "write batch x prompt + new tokens, such as 4x64+32, or `competition`"
    if "+" not in text:
        raise InputError(f"--generate {text!r} has no count of new tokens; {remedy}")
    shape = Shape.parse(text, with_new=True)
    if shape.new < 1:
        raise InputError(f"--generate {shape}+0 makes no token; {remedy}")
    if shape.B * shape.length > MAX_TOKENS:
        raise InputError(f"--generate {shape} is too large; keep B*(PROMPT+NEW) within {MAX_TOKENS}")
    return [shape]


def has_competition(shapes: Sequence[Shape | None]) -> bool:
    return set(COMPETITION) <= set(shapes)


def plan(shapes: Sequence[Shape], model: ModelConfig) -> list[tuple[str, Shape]]:
    """Return what to time: each sequence, and outside the competition its prompt and some steps."""
    own = [shape for shape in shapes if not (has_competition(shapes) and shape in COMPETITION)]
    planned = []
    for shape in own or ([COURSE_GENERATION] if shapes else []):
        longest = max(shape.length, min(model.max_positions, LONG_CONTEXT_TOKENS // shape.B))
        between = (context for context in CONTEXTS if shape.T + 1 < context < longest)
        planned.append((PREFILL, Shape(shape.B, shape.T, 1)))
        planned += [(DECODE, Shape(shape.B, context - 1, 1)) for context in (shape.T + 1, *between, longest)]
    return list(dict.fromkeys([*planned, *((SEQUENCE, shape) for shape in shapes)]))


def profiled(planned: Sequence[tuple[str, Shape]], method: Method) -> list[tuple[str, Shape]]:
    """Return what to profile: the first prompt, and its shortest and longest step.

    Without a cache each is just a forward pass, so one step is enough.
    """
    steps = [(phase, shape) for phase, shape in planned if phase == DECODE and shape.B == planned[0][1].B]
    if not (method.has_cache and steps):
        return steps[:1]
    return list(dict.fromkeys([planned[0], steps[0], max(steps, key=lambda step: step[1].length)]))


def sanitized(model: ModelConfig, method: Method) -> list[tuple[str, Shape]]:
    short, long = Shape(2, min(17, model.max_positions - 1), 1), Shape(1, model.max_positions - 1, 1)
    return [(PREFILL, short), (DECODE, short), (DECODE, long)] if method.has_cache else []


def weight_bytes(model: ModelConfig) -> float:
    return forward.work(Shape(0, 0), model).bytes


def cache_bytes(shape: Shape, model: ModelConfig) -> float:
    """Return the bytes of the keys and values that a decode step reads, in FP32."""
    return FLOAT * 2 * model.layers * shape.B * shape.length * model.channels


def decode_work(shape: Shape, model: ModelConfig) -> Work:
    cached = cache_bytes(shape, model)
    return Work(2 * (shape.B * weight_bytes(model) + cached) / FLOAT, weight_bytes(model) + cached)


def prefill_work(shape: Shape, model: ModelConfig) -> Work:
    """Return a prompt's work, in which only the last token needs logits."""
    unused = 2 * (shape.tokens - shape.B) * model.padded_vocab * model.channels
    return Work(forward.work(shape, model).flops - unused, weight_bytes(model))


def sequence_work(shape: Shape, model: ModelConfig) -> Work:
    steps = [decode_work(Shape(shape.B, shape.T, new), model) for new in range(1, shape.new)]
    parts = [prefill_work(shape, model), *steps]
    return Work(sum(part.flops for part in parts), sum(part.bytes for part in parts))


def decode_part_work(part: str, shape: Shape, model: ModelConfig) -> Work | None:
    """Return a part's work in one step. Every op but attention works on one token of each sequence."""
    keys = cache_bytes(shape, model) / model.layers / 2
    product = Work(2 * keys / FLOAT, keys)
    of_attention = {"qk": product, "pv": product, "attention": Work(2 * product.flops, 2 * keys)}
    if part in (own.name for own in attention.OP.parts):
        return of_attention.get(part)
    return PARTS[part].work(Shape(shape.B, 1), model)


def _drive_prefill(library: ModelLibrary, tokens: Tokens, shape: Shape) -> Action:
    return Generator(library, tokens[:], shape, shape.T - 1).prompt(shape.T)


def _drive_decode(library: ModelLibrary, tokens: Tokens, shape: Shape) -> Action:
    if shape.length < 2:
        raise Refused("a decode step needs a context of at least 2")
    return Generator(library, tokens[:], shape, shape.length - 1).last_step()


def _drive_sequence(library: ModelLibrary, tokens: Tokens, shape: Shape) -> Action:
    generator = Generator(library, tokens[:], shape, shape.length - 2)
    steps = [generator.prompt(shape.T), *map(generator.step, range(shape.T, shape.length - 1))]
    return Action(lambda: list(map(generator.do, steps)))


def _last_logits(model: TorchGpt2, tokens: Tensor) -> Tensor:
    return model.hidden(tokens)[:, -1] @ model.weights["wte"].T


def _peer(phase: str, model: TorchGpt2, tokens: Tensor, shape: Shape) -> Action:
    from gpt2_prof.workloads import static_cache

    actions = {
        PREFILL: static_cache.prefill_action,
        DECODE: static_cache.decode_action,
        SEQUENCE: static_cache.sequence_action,
    }
    return actions[phase](model, tokens, shape)


PHASES = (
    Phase(
        PREFILL,
        _drive_prefill,
        reference=lambda model, tokens, shape: _last_logits(model, tokens[:, : shape.T]),
        peer=partial(_peer, PREFILL),
        work=prefill_work,
        part_work=forward.part_work,
    ),
    Phase(
        DECODE,
        _drive_decode,
        reference=lambda model, tokens, _: _last_logits(model, tokens),
        peer=partial(_peer, DECODE),
        work=decode_work,
        part_work=decode_part_work,
    ),
    Phase(
        SEQUENCE,
        _drive_sequence,
        reference=lambda model, tokens, _: _last_logits(model, tokens[:, :-1]),
        peer=partial(_peer, SEQUENCE),
        work=sequence_work,
        many_steps=True,
    ),
)
WORKLOAD = Workload(GENERATE, PHASES, unit="generation samples", sanitized_shapes=(), plan=plan)
