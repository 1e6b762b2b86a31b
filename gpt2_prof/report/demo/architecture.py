"""Milestone 1's questions: GPT-2's pass, and what each op must compute. They claim nothing about a kernel."""

from collections.abc import Iterator, Sequence

from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import MODEL, ModelConfig
from gpt2_prof.core.places import Place
from gpt2_prof.ops import OPS
from gpt2_prof.report.demo.question import Question, lines_at


def _overview(model: ModelConfig) -> list[tuple[str, str]]:
    return [
        (
            "What does one forward pass of GPT-2 do?",
            f"It gives every position a score for each of the {model.vocab:,} tokens that could come next. "
            f"The encoder turns each token into {model.channels} numbers, {model.layers} layers refine them, "
            "and a last layernorm and matmul make the scores, or logits.",
        ),
        (
            "Which steps make up a layer?",
            "Layernorm, the qkv matmul, attention, the attproj matmul and a residual add; then layernorm, "
            "the fc matmul, GELU, the fcproj matmul and another residual add. Only attention mixes "
            "different tokens.",
        ),
        (
            "What are B, T, C and NH?",
            f"B sequences have T tokens each, at most {model.max_positions:,}. A token has C = "
            f"{model.channels} channels. Attention splits them among NH = {model.heads} heads, so a head has "
            f"HS = {model.channels // model.heads}.",
        ),
    ]


def _roles(model: ModelConfig) -> dict[str, tuple[str, str]]:
    """Return a question and its answer for each op."""
    return {
        "encoder": (
            "What is the encoder for, and what are its shapes?",
            "It turns token ids, (B, T), into vectors, (B, T, C): the token's row of `wte` plus the "
            "position's row of `wpe`. The second tells the model where in the sequence a token stands.",
        ),
        "layernorm": (
            "What is layernorm for, and what are its shapes?",
            "It keeps each token's values at a steady scale. Over one token's C channels, it subtracts the "
            "mean, divides by the standard deviation, and applies a learned weight and bias. A small epsilon "
            "under the root avoids a division by zero. Input and output are (B, T, C).",
        ),
        "matmul": (
            "What are the matmuls for, and what are their shapes?",
            "Each is a linear layer: (B·T, C) times the transpose of a weight stored as (OC, C), plus a "
            "bias. qkv makes the queries, keys and values (C to 3C), and attproj mixes the heads (C to C). "
            "fc widens to 4C, and fcproj narrows back. The last one makes the logits, with `wte` as its "
            "weight and no bias.",
        ),
        "attention": (
            "What is attention for, and what are its shapes?",
            "It lets each token draw on itself and the earlier ones. Its input, (B, T, 3C), holds Q, K and "
            "V, each (T, HS) for one head. Q·Kᵀ gives T×T scores, which are divided by √HS to keep the "
            "softmax from saturating. A softmax over each row makes them weights for the rows of V, and the "
            "heads are joined into (B, T, C). Later tokens get no weight, since they are to be predicted.",
        ),
        "softmax": (
            "What is the softmax for, and what are its shapes?",
            "It turns each row of the scores, (B, NH, T, T), into weights that are positive and sum to 1: "
            "each score's exponential, over the sum of the row's. Row t counts only the columns up to t.",
        ),
        "gelu": (
            "What is GELU for, and what are its shapes?",
            "It is the nonlinearity between the fc and fcproj matmuls, which would otherwise amount to one. "
            "It passes large positive values and takes large negative ones to zero, smoothly, and works on "
            "each of the (B, T, 4C) values alone.",
        ),
        "residual": (
            "What is the residual for, and what are its shapes?",
            "It adds the result of attention or of the MLP to that half-layer's input, value by value, in "
            "(B, T, C). So a layer only has to add a correction, which lets a deep model be trained.",
        ),
    }


def permute_question(source: TeamSource, places: Sequence[Place]) -> Question:
    return Question(
        "What are the permutes for, and what are their shapes?",
        "The qkv matmul leaves each token's Q, K and V side by side, as (B, T, 3, NH, HS). The permute has "
        "to part them into three arrays of (B, NH, T, HS), so that each head's matrices are contiguous. The "
        "unpermute takes the result back to (B, T, C).",
        lines_at(source, places),
    )


def architecture_questions(source: TeamSource, model: ModelConfig) -> Iterator[Question]:
    yield from (Question(*pair) for pair in _overview(model))
    for name, (text, answer) in _roles(model).items():
        calls = (place for place in source.code.uses(OPS[name].function) if place.file == MODEL)
        yield Question(text, answer, lines_at(source, calls))
