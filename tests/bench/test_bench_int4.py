"""The int4 format, and the study of what it costs."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from int4_accuracy import Tally, main, study

from gpt2_prof.core import InputError, ModelConfig
from gpt2_prof.ops.matmul_int4 import Quantized
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.weights import random_checkpoint


def test_the_even_weight_has_the_low_bits_and_zeros_stay_zero():
    quantized = Quantized.of(torch.tensor([[-4.0, 3.5, 0.0, 0.5], [0.0, 0.0, 0.0, 0.0]]), 4)
    assert quantized.codes.tolist() == [[0xF0, 0x98], [0x88, 0x88]]
    assert quantized.weight.tolist() == [[-4.0, 3.5, 0.0, 0.5], [0.0, 0.0, 0.0, 0.0]]


@given(st.sampled_from([16, 32, 128]), st.integers(0, 999))
def test_a_weight_moves_by_at_most_a_step(group_size, seed):
    weight = torch.randn(3, 128, generator=torch.Generator().manual_seed(seed))
    quantized = Quantized.of(weight, group_size)
    steps = (quantized.weight - weight).abs() / quantized.scales.abs().repeat_interleave(group_size, 1)
    assert steps.max() < 1.01
    assert steps[quantized.levels.flatten(1) < 7].max() < 0.51  # only the top level clips


def test_a_tally_agrees_with_arithmetic_by_hand():
    original, predicted = (
        torch.tensor([[0.75, 0.25], [0.75, 0.25]]),
        torch.tensor([[0.75, 0.25], [0.25, 0.75]]),
    )
    tally = Tally()
    tally.add(predicted.log(), original.log(), torch.tensor([0, 1, 0]))
    assert (tally.predictions, tally.agreements, tally.perplexity) == (2, 1, 4.0)
    assert tally.divergence == pytest.approx(0.5 * 1.098612)


def test_smaller_groups_take_more_bits_and_stray_less():
    config = ModelConfig(max_positions=64, vocab=100, layers=1, heads=2, channels=128, padded_vocab=128)
    results = study(
        TorchGpt2.peer(random_checkpoint(config), "cpu"), [7 * i % 100 for i in range(129)], context=64
    )
    finest, *_, coarsest = results["groups"]
    assert results["predictions"] == 126
    assert finest["bits_per_weight"] == 5 > coarsest["bits_per_weight"] > 4
    assert 0 < finest["kl_nats"] < coarsest["kl_nats"]


def test_the_study_needs_a_text(tmp_path):
    (tmp_path / "empty").touch()
    for arguments in ([], [str(tmp_path / "absent")], [str(tmp_path / "empty")]):
        with pytest.raises(InputError, match="; "):
            main(arguments)
