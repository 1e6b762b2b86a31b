"""`generate`: its loop with the CPU stand-in for the kernels, and its sampling on a GPU."""

import math
import subprocess

import pytest
import torch
from stand_in import TINY, compile_library
from tokenizers import Tokenizer, models, pre_tokenizers

from gpt2_prof.core import InputError, ModelConfig
from gpt2_prof.measure.text.prompt import END_OF_TEXT, continued, failed_check, text_request
from gpt2_prof.measure.text.tokenizer import load_tokenizer
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import Manifest, Settings, VariantRecord
from gpt2_prof.toolchain.shim import SHIMS
from gpt2_prof.workloads.generate import Method
from gpt2_prof.workloads.model import TorchGpt2

# 20,000 sequences draw from logits that are very low but for three, one of them beyond the first 1,024.
SAMPLER = """
#include <cstdio>
#include "gpt2prof_sampling.h"
int main() {
    static int next[20000];
    static float logits[3000];
    for (float& logit : logits) logit = -100;
    logits[7] = -79, logits[500] = -78, logits[2999] = -80;
    float* on_device;
    cudaMalloc(&on_device, sizeof logits);
    cudaMemcpy(on_device, logits, sizeof logits, cudaMemcpyDefault);
    for (float temperature : {0.0f, 0.7f}) {
        gpt2prof_sample(next, on_device, 0, 20000, 3000, temperature, 1);
        for (int token : {7, 500, 2999}) printf("%d ", int(std::count(next, next + 20000, token)));
    }
}
"""


@pytest.fixture
def tokenizer(tmp_path):
    words = {f"w{n}": n for n in range(TINY.vocab - 1)} | {END_OF_TEXT: TINY.vocab - 1}
    made = Tokenizer(models.WordLevel(words, "w0"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made.save(str(tmp_path / "tokenizer.json"))
    return load_tokenizer(str(tmp_path))


def built(folder, checkpoint, method):
    run, variant = RunFolder.create(folder / "runs"), VariantRecord(name="req_6")
    run.save(Manifest(tool_version="0", created=now(), settings=Settings(checkpoint=str(checkpoint))))
    compile_library(run.library(variant.name), method)
    return run, variant


@pytest.mark.slow
@pytest.mark.parametrize("method", Method)
def test_the_text_is_the_models_own_continuation(tmp_path, tokenizer, tiny_checkpoint, method):
    request = text_request("w3 w1 w4", tokenizer, TINY, new=9, temperature=0, seed=0)
    model, text = TorchGpt2.reference(tiny_checkpoint, "cpu"), [3, 1, 4]
    for _ in range(9):
        text.append(int(model.logits(torch.tensor([text]))[0, -1, : TINY.vocab].argmax()))
    new = continued(*built(tmp_path, tiny_checkpoint, method), request, tokenizer)
    assert [step.token for step in new] == text[3:] and all(step.ms > 0 for step in new)


@pytest.mark.slow
def test_a_wrong_cache_is_found_before_its_speed_is_quoted(tmp_path, tokenizer, tiny_checkpoint, monkeypatch):
    monkeypatch.setenv("STAND_IN_BUG", "one-short")
    request = text_request("w3 w1 w4", tokenizer, TINY, new=9, temperature=0, seed=0)
    wrong = failed_check(*built(tmp_path, tiny_checkpoint, Method.GLOBALS), request, device="cpu")
    assert "one too short" in wrong.describe()


def test_a_prompt_may_be_empty_but_must_fit(tokenizer):
    assert text_request("", tokenizer, TINY, 5, 0, 0).prompt == [TINY.vocab - 1]
    with pytest.raises(InputError, match="120 tokens and 9 new ones exceed"):
        text_request("w1 " * 120, tokenizer, TINY, 9, 0, 0)
    with pytest.raises(InputError, match="unlike the tokenizer"):
        text_request("w1", tokenizer, ModelConfig(), 9, 0, 0)


def test_a_damaged_tokenizer_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(InputError, match=r"tokenizer\.json is damaged"):
        load_tokenizer(str(tmp_path))


@pytest.mark.gpu
@pytest.mark.nvcc
def test_tokens_are_drawn_in_proportion_to_the_softmax(tmp_path):
    (tmp_path / "sampler.cu").write_text(f"#include <algorithm>\n{SAMPLER}")
    subprocess.run(["nvcc", "-arch=native", f"-I{SHIMS}", "sampler.cu"], cwd=tmp_path, check=True)
    counts = list(map(int, subprocess.check_output([tmp_path / "a.out"]).split()))
    weights = [math.exp(logit / 0.7) for logit in (1, 2, 0)]
    assert counts[:3] == [0, 20000, 0]
    assert counts[3:] == pytest.approx([20000 * weight / sum(weights) for weight in weights], abs=250)
