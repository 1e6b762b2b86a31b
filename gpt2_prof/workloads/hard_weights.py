"""Made-up weights for a model of two blocks. Through them, hard inputs reach code that only a pass calls."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpt2_prof.core import ModelConfig
from gpt2_prof.core.mistakes import Mistake
from gpt2_prof.ops import gelu, layernorm
from gpt2_prof.ops.hard_scores import KEY_LEVEL, LARGE, LARGE_SCORES, WRONG_MAXIMUM, query_level
from gpt2_prof.ops.op import HardInput
from gpt2_prof.workloads.checkpoint import Floats, cut_config, random_tensors, tensor_shapes

BLOCKS = 2  # so that what is fused across the end of a block runs too
FEW_TOKENS = 1000
MARK = 100  # so far above the rest of an embedding that layernorm makes it sqrt(C)
SHRINK = 2.0**-7  # it brings the residual stream's variance down to the epsilon, and stays within FP16
LIMIT = 3e-2  # these inputs look for gross errors, and the others judge precision

Tensors = dict[str, Floats]


def small_config(model: ModelConfig, whole_vocabulary: bool = False) -> ModelConfig:
    return cut_config(model, BLOCKS, model.vocab if whole_vocabulary else FEW_TOKENS)


def telling_weights(config: ModelConfig) -> Tensors:
    """Return random weights with which small mistakes show in the logits.

    The first block attends almost evenly, and the mean of its values outweighs the embeddings and biases.
    So one key lost among a thousand moves the logits by 1.7%, ten times as much as truncating to TF32 does.
    The last block's GELU works in its negative tail, where its approximations differ most.
    """
    draw, c = random_tensors(), config.channels
    tensors = {name: draw(name, shape) for name, shape in tensor_shapes(config).items()}
    tensors["qkvw"][0, :c] /= 4
    tensors["attprojw"][0] *= 4
    for bias in ("ln1b", "qkvb", "attprojb"):
        tensors[bias][0] /= 10
    tensors["fcb"][-1] -= 1.5
    tensors["fcprojw"][-1] *= 4
    return tensors


def _add_peaks(tensors: Tensors, config: ModelConfig) -> None:
    """Make one key of each head score LARGE more with every query. Their positions span the context.

    One channel of that position's embedding marks it, and the head's first channel reads the mark.
    """
    c, size = config.channels, config.channels // config.heads
    peaks = np.geomspace(3, max(3, config.max_positions - 4), config.heads).round().astype(int).tolist()
    tensors["qkvw"][0, : 2 * c : size] = 0
    tensors["qkvb"][0, :c:size], tensors["qkvb"][0, c : 2 * c : size] = query_level(LARGE, size), 0
    for head, position in enumerate(peaks):
        channel = peaks.index(position)
        tensors["wpe"][position : position + 1, channel] = MARK
        tensors["ln1w"][0, channel], tensors["ln1b"][0, channel] = 1, 0
        tensors["qkvw"][0, c + head * size, channel] = KEY_LEVEL / math.sqrt(c)


def _shrink_residuals(tensors: Tensors, _: ModelConfig) -> None:
    """Scale all that is added to the residual stream. But for its epsilon, a layernorm would undo that."""
    for name in ("wte", "wpe", "attprojw", "attprojb", "fcprojw", "fcprojb"):
        tensors[name] *= SHRINK


def _widen_gelu(tensors: Tensors, _: ModelConfig) -> None:
    some = tensors["fcb"][:, ::7]
    some += np.linspace(gelu.LEAST, gelu.MOST, some.shape[1], dtype=np.float32)


class HardWeights(NamedTuple):
    input: HardInput
    change: Callable[[Tensors, ModelConfig], None]  # of the telling weights, in place


WRONG_EPSILON = Mistake(
    "a layernorm's epsilon is wrong, or small values underflow, since it is right until the activations are "
    "scaled down",
    layernorm.FORMULA,
)
_INPUTS = (
    (HardInput(LARGE_SCORES, cause=WRONG_MAXIMUM, also_long=True), _add_peaks),
    (HardInput("small activations", cause=WRONG_EPSILON, explains_small_errors=True), _shrink_residuals),
    (HardInput("large inputs of GELU", cause=gelu.LARGE_INPUTS, explains_small_errors=True), _widen_gelu),
)
HARD_WEIGHTS = {hard.name: HardWeights(replace(hard, limit=LIMIT), change) for hard, change in _INPUTS}
