"""Which steps the calls of a restructured pass are taken to perform, for code that we have no trace of."""

import pytest

from gpt2_prof.analysis.attribution import attention_roles
from gpt2_prof.core import FLOAT, ModelConfig, Shape
from gpt2_prof.ops import OTHER, PARTS
from gpt2_prof.ops.fused import LAYER
from gpt2_prof.runs.alignment import OpCall, aligned

PLAIN = " ".join(LAYER)


def sites_of(calls, layers=2):
    """A call is written as `site`, `site:kernel`, or `:kernel` outside any op's range."""
    parts = (call.partition(":") for call in calls.split())
    found = aligned(tuple(OpCall(site or OTHER, frozenset([name])) for site, _, name in parts), layers)
    return " ".join(site for _, site in dict.fromkeys(found))


def whole(layer):
    return f"encoder {layer} {layer} layernorm logits"


@pytest.mark.parametrize(
    ("steps", "calls", "sites"),
    [
        ("fc gelu", ":Kernel", "fc+gelu"),
        ("fc gelu", ":sgemm :bias_gelu_kernel", "fc gelu"),
        ("fc gelu", ":convert :Kernel :add_bias", "fc+gelu"),
        ("fc gelu", ":sgemm :add_bias", "fc+gelu"),
        ("residual layernorm fc gelu", ":skip :matmul_gelu", "residual+layernorm fc+gelu"),
        ("fc gelu", "fc", "fc+gelu"),
        ("gelu fcproj", "fcproj:gelu_matmul_kernel", "gelu+fcproj"),
        ("fc gelu fcproj residual", ":matmul_gelu :matmulResidual", "fc+gelu fcproj+residual"),
        ("fc gelu fcproj residual", ":first :second", "fc+gelu+fcproj+residual"),
        ("attproj residual layernorm", "attproj layernorm:residual_ln", "attproj residual+layernorm"),
        ("attention", ":permute :scores :softmax :values :unpermute", "attention"),
        ("qkv", "attproj attproj attproj", "qkv"),
        ("qkv attention attproj", "matmul attention matmul", "qkv attention attproj"),
        ("attention attproj residual layernorm fc gelu", ":most_of_a_layer", "restructured"),
    ],
)
def test_a_call_gets_the_steps_that_its_neighbours_leave(steps, calls, sites):
    assert sites_of(whole(PLAIN.replace(steps, calls))) == whole(PLAIN.replace(steps, sites))


def test_a_fusion_may_cross_the_end_of_a_layer():
    layer = "qkv attention attproj {0} fc gelu fcproj {0}"
    calls = f"encoder layernorm {layer} {layer} logits"
    assert sites_of(calls.format(":add_norm")) == calls.format("residual+layernorm")


def test_launches_that_replace_nothing_stay_outside_the_ops():
    calls = whole(PLAIN.replace("fc gelu", ":fused").replace("qkv", ":to_half qkv")) + " :argmax"
    sites = whole(PLAIN.replace("fc gelu", "fc+gelu").replace("qkv", "other qkv")) + " other"
    assert sites_of(calls) == sites


def test_one_kernel_for_all_layers_is_restructured_code():
    assert sites_of("encoder :layers layernorm logits", 12) == "encoder restructured layernorm logits"


def test_fused_work_moves_no_bytes_between_its_steps():
    shape, model = Shape(2, 8), ModelConfig()
    activation = FLOAT * shape.tokens * model.channels
    fc, gelu, fused = (PARTS[name].work(shape, model) for name in ("fc", "gelu", "fc+gelu"))
    assert (fused.flops, fused.bytes) == (fc.flops + gelu.flops, fc.bytes)
    # The sum is still written, for the next residual add.
    assert PARTS["residual+layernorm"].work(shape, model).bytes == 4 * activation + 2 * FLOAT * model.channels


@pytest.mark.parametrize(
    "kernels",
    [
        "permute flash_softmax unpermute",
        "scale flash_softmax_kernel combine",
        "append online_softmax combine",
        "append decode",
    ],
)
def test_flash_and_decode_attention_are_one_part(kernels):
    assert set(attention_roles(kernels.split(), lambda name: name != "append")) == {"attention"}
