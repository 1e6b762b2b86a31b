"""What int4 weights do to GPT-2's next-token predictions, for each group size. It runs on the CPU.

python scripts/int4_accuracy.py TEXT_FILE > reports/int4_accuracy.json
"""

import hashlib
import json
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from gpt2_prof.core import InputError
from gpt2_prof.core.files import decode
from gpt2_prof.measure.bench.request import GROUP_SIZES
from gpt2_prof.ops.matmul_int4 import Quantized
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.weights import find_checkpoint

WEIGHTS = "openai-community/gpt2"
QUANTIZED = ("qkv", "attproj", "fc", "fcproj")  # the logits' weights are also the embeddings, and stay
CONTEXT, MOST_TOKENS, MAX_TEXT_BYTES = 512, 4096, 1 << 20


def quantized_model(model: TorchGpt2, group_size: str) -> tuple[TorchGpt2, float]:
    """The model with the weights that the kernel would multiply by, and their bits each, scales included."""
    weights, count, scales = dict(model.weights), 0, 0
    for name in QUANTIZED:
        stacked = weights[f"{name}w"]
        size = stacked.shape[-1] if group_size == "K" else int(group_size)
        layers = [Quantized.of(weight, size).weight.float() for weight in stacked]
        weights[f"{name}w"] = torch.stack(layers)
        count, scales = count + stacked.numel(), scales + stacked.numel() // size
    return replace(model, weights=weights), 4 + 16 * scales / count


def log_probabilities(model: TorchGpt2, window: Tensor) -> Tensor:
    """Of each token that could follow each of the window's, but for its last."""
    return model.logits(window[None, :-1])[0, :, : model.config.vocab].log_softmax(-1)


@dataclass
class Tally:
    predictions: int = 0
    surprise: float = 0.0
    divergence: float = 0.0
    agreements: int = 0

    def add(self, predicted: Tensor, original: Tensor, window: Tensor) -> None:
        self.predictions += len(predicted)
        self.surprise -= predicted.gather(1, window[1:, None]).sum().item()
        self.divergence += (original - predicted).mul_(original.exp()).sum().item()
        self.agreements += int((predicted.argmax(1) == original.argmax(1)).sum())

    @property
    def perplexity(self) -> float:
        return round(math.exp(self.surprise / self.predictions), 3)


def study(model: TorchGpt2, tokens: list[int], context: int = CONTEXT) -> dict[str, object]:
    windows = [window for window in torch.split(torch.tensor(tokens), context) if len(window) > 1]
    originals, unquantized = [log_probabilities(model, window) for window in windows], Tally()
    for window, original in zip(windows, originals, strict=True):
        unquantized.add(original, original, window)
    groups = []
    for group_size in GROUP_SIZES:
        (quantized, bits), tally = quantized_model(model, group_size), Tally()
        for window, original in zip(windows, originals, strict=True):
            tally.add(log_probabilities(quantized, window), original, window)
        groups.append(
            {
                "group_size": group_size,
                "bits_per_weight": round(bits, 3),
                "top1_agreement": round(tally.agreements / tally.predictions, 4),
                "kl_nats": round(tally.divergence / tally.predictions, 5),
                "perplexity": tally.perplexity,
            }
        )
    return {
        "quantized": QUANTIZED,
        "context": context,
        "predictions": unquantized.predictions,
        "fp32_perplexity": unquantized.perplexity,
        "groups": groups,
    }


def read_text(path: Path) -> str:
    """With single spaces: hard line breaks and indents would be a large share of the tokens."""
    try:
        with path.open("rb") as file:
            return " ".join(decode(file.read(MAX_TEXT_BYTES)).split())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a plain text file") from error


def tokenize(text: str) -> list[int]:
    try:
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(hf_hub_download(WEIGHTS, "tokenizer.json"))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the built-in kinds
        raise InputError(
            f"GPT-2's tokenizer can't be loaded ({type(error).__name__}); "
            "`pip install tokenizers`, and check the network"
        ) from error
    return list(tokenizer.encode(text).ids[:MOST_TOKENS])


@torch.no_grad()
def main(arguments: list[str]) -> None:
    if len(arguments) != 1:
        raise InputError("it takes one text file; run python scripts/int4_accuracy.py TEXT_FILE")
    path = Path(arguments[0])
    text = read_text(path)
    if len(text.split()) < 2:
        raise InputError(f"{path} has too little text; give a few thousand words")
    torch.set_num_threads(1)
    results = study(TorchGpt2.peer(find_checkpoint(WEIGHTS), "cpu"), tokenize(text))
    source = {"weights": WEIGHTS, "text": path.name, "text_sha256": hashlib.sha256(text.encode()).hexdigest()}
    print(json.dumps({"format": 1, **source, **results}, indent=1))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except InputError as refusal:
        print(f"error: {refusal}", file=sys.stderr)
        sys.exit(refusal.exit_code)
