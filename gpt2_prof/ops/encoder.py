"""Token and position embeddings."""

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.ops.op import Buffers, Group, HardInput, Op, OpCase, Operands, Part, Tensor

STRIDE = 7919  # a prime, so that its multiples go through a whole vocabulary, and neighbours lie far apart


def reference(tokens: Tensor, wte: Tensor, wpe: Tensor) -> Tensor:
    return wte[tokens] + wpe[: tokens.shape[1]]


def with_special_tokens(tokens: list[int], vocab: int) -> list[int]:
    """Put the vocabulary's last and first tokens, and runs of one token, in place of up to half of these."""
    last, own = vocab - 1, tokens[0]
    special = [last, 0, 0, own, own, own, last, last][: len(tokens) // 2]
    start = (len(tokens) - len(special)) // 3
    changed = [*tokens[:start], *special, *tokens[start + len(special) :]]
    return [0, *changed[1:-1], last] if len(tokens) >= 32 else changed


def work(shape: Shape, model: ModelConfig) -> Work:
    values = shape.tokens * model.channels
    return Work(values, FLOAT * (2 * values + shape.T * model.channels))


def make_case(data: Operands) -> OpCase:
    shape, model, tokens = data.shape, data.model, data.tokens()
    wte = data.tensor("wte", model.padded_vocab, model.channels)
    wpe = data.tensor("wpe", model.max_positions, model.channels)
    return OpCase(
        reference(tokens, wte.double(), wpe.double()),
        work(shape, model),
        scalars={"B": shape.B, "T": shape.T, "C": model.channels},
        weights={"inp": tokens, "wte": wte, "wpe": wpe},
    )


def _next_tokens(data: Operands, tokens_before: int) -> Buffers:
    """Go on through the vocabulary, so that a scan's calls meet every token."""
    import torch

    vocab, counts = data.model.vocab, range(tokens_before, tokens_before + data.shape.tokens)
    tokens = with_special_tokens([count * STRIDE % vocab for count in counts], vocab)
    return {"tokens": torch.tensor(tokens, device=data.device).view(data.shape.B, -1)}


OP = Op(
    "encoder",
    "float* out, int* inp, float* wte, float* wpe, int B, int T, int C",
    make_case,
    parts=(Part("encoder", Group.ELEMENTWISE, work, calls=lambda _: 1, noun="the encoder"),),
    hard_inputs=(HardInput("the first, last and repeated tokens", lambda data: _next_tokens(data, 1)),),
    scan_tensors=_next_tokens,
)
