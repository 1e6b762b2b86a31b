import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.core import InputError, ModelConfig, Shape
from gpt2_prof.workloads.checkpoint import cut_checkpoint, read_checkpoint, read_config
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.weights import download, find_checkpoint

# "Hello, I'm a language model," and "The capital of France is Paris, and"
TOKENS = torch.tensor(
    [[15496, 11, 314, 1101, 257, 3303, 2746, 11], [464, 3139, 286, 4881, 318, 6342, 11, 290]]
)


@pytest.mark.slow
@torch.no_grad()
def test_the_reference_agrees_with_transformers_on_the_real_weights():
    from transformers import GPT2LMHeadModel

    try:
        folder = download("openai-community/gpt2")
    except InputError as error:
        pytest.skip(str(error))
    checkpoint = find_checkpoint("openai-community/gpt2")
    assert read_config(checkpoint) == ModelConfig()
    ours = TorchGpt2.reference(checkpoint, "cpu").logits(TOKENS)[..., :50257]
    theirs = GPT2LMHeadModel.from_pretrained(folder).double().eval()(TOKENS).logits
    assert (ours - theirs).abs().max() < 1e-8


@pytest.fixture
def saved_model(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel  # not at the top, since it takes seconds

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=90, n_positions=16, n_embd=24, n_layer=3, n_head=3)).eval()
    model.save_pretrained(tmp_path / "model")
    return model, tmp_path / "model"


@pytest.mark.slow
@torch.no_grad()
def test_a_saved_folder_converts_and_the_peer_computes_the_same(saved_model, tmp_path, monkeypatch):
    monkeypatch.setenv("GPT2PROF_CACHE", str(tmp_path))
    model, folder = saved_model
    logits = TorchGpt2.peer(find_checkpoint(str(folder)), "cpu").logits(TOKENS % 90)
    assert logits.shape[-1] == 128
    torch.testing.assert_close(logits[..., :90], model(TOKENS % 90).logits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [({"model_type": "bert"}, "bert model"), ({"n_layer": 4}, "not GPT-2"), ({"n_embd": 48}, "wte is")],
)
def test_another_model_is_refused(saved_model, change, words):
    config = saved_model[1] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=words):
        find_checkpoint(str(saved_model[1]))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-4], "header implies"),
        (lambda data: b"", "not a float32"),
        (lambda data: data[4:], "not a float32"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tiny_checkpoint, tmp_path, damage, words):
    (tmp_path / "bad.bin").write_bytes(damage(tiny_checkpoint.read_bytes()))
    with pytest.raises(InputError, match=words):
        find_checkpoint(str(tmp_path / "bad.bin"))


def test_a_mistyped_path_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        find_checkpoint(str(tmp_path / "gpt2_124M.bin"))


def test_a_cut_keeps_the_first_block(tiny_checkpoint, tmp_path):
    _, whole = read_checkpoint(tiny_checkpoint)
    config, cut = read_checkpoint(cut_checkpoint(tiny_checkpoint, tmp_path / "cut.bin", 1, 50))
    assert (config.layers, config.vocab) == (1, 50)
    assert np.array_equal(cut["fcprojw"], whole["fcprojw"][:1])
    assert np.array_equal(cut["lnfb"], whole["lnfb"])


@given(st.from_regex(r" ?-?[0-9]{0,3}[xX*]?[0-9]{0,4}(x2|\.5)? ?", fullmatch=True))
def test_a_shape_is_read_exactly_or_refused(text):
    try:
        shape = Shape.parse(text)
    except InputError:
        return
    assert [int(part) for part in text.lower().split("x")] == [shape.B, shape.T]
    assert shape.B >= 1
    assert 1 <= shape.T <= 1024
