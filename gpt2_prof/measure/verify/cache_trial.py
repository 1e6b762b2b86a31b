"""Attention by itself with its KV cache on: a prompt, and then one decode step."""

import math

import torch
from torch import Tensor

from gpt2_prof.core import ModelConfig, Precision
from gpt2_prof.core.library import Library
from gpt2_prof.core.precision import op_limits
from gpt2_prof.measure.verify.trials import Watch, assess
from gpt2_prof.ops import attention
from gpt2_prof.ops.op import OpCase
from gpt2_prof.runs.checks import Accuracy


class CacheTrial:
    """It makes every layer's calls as the course's test does, since a cache may count them itself.

    One layer gets the case's data, and the others get zeros.
    """

    def __init__(self, op_case: OpCase, model: ModelConfig, library: Library, precision: Precision) -> None:
        """`op_case` is that of plain attention over the prompt and the new token."""
        self.op_case, self.model, self.library = op_case, model, library
        self.limits, self.latest = op_limits(precision), op_case.expected

    def _through_layers(self, qkv: Tensor, position: int, judged_layer: int, watch: Watch) -> Tensor:
        (b, t, width), heads = qkv.shape, self.model.heads
        scores = b * t * heads * self.model.max_positions if position else b * t * heads * t
        inp, qkvr, att = (qkv.new_zeros(n) for n in (max(qkv.numel(), scores), qkv.numel(), scores))
        out, unused = (qkv.new_full((b, t, width // 3), math.nan) for _ in range(2))
        with watch():
            self.library.call("gpt2prof_first_layer_at", position)
            for layer in range(self.model.layers):
                inp[: qkv.numel()] = qkv.flatten() if layer == judged_layer else 0
                self.library.wait()
                to = out if layer == judged_layer else unused
                self.library.call(attention.OP.symbol, to, qkvr, att, inp, b, t, width // 3, heads)
                self.library.wait()
        return out

    def verify(self, watch: Watch) -> Accuracy:
        qkv = self.op_case.overwritten["inp"]
        prompt = qkv.shape[1] - 1
        parts = (qkv[:, :prompt], 0), (qkv[:, prompt:], prompt)
        outputs = [self._through_layers(*part, prompt % self.model.layers, watch) for part in parts]
        self.library.call("gpt2prof_drop_cache")
        self.latest = torch.cat(outputs, 1)
        return assess(self.latest, self.op_case.expected, self.limits, self.op_case.mistakes)
