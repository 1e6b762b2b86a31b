"""Remake the token ids of the text on which perplexity is measured. It downloads GPT-2's tokenizer."""

import json

from gpt2_prof.core.files import write_atomically
from gpt2_prof.measure.text.perplexity import TEXT, TOKENS
from gpt2_prof.measure.text.tokenizer import GPT2, load_tokenizer


def corpus_tokens() -> list[int]:
    return list(load_tokenizer(GPT2).encode(TEXT.read_text(encoding="utf-8")).ids)


if __name__ == "__main__":
    write_atomically(TOKENS, json.dumps(corpus_tokens(), separators=(",", ":")) + "\n")
