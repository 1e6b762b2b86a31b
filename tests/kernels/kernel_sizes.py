"""The models that the GPU tests run."""

from gpt2_prof.model import ModelConfig

MODEL_SIZES = ((768, 12), (1024, 16), (1280, 20), (1600, 25))  # channels and heads of GPT-2's four


def one_layer(channels, heads):
    return ModelConfig(vocab=500, layers=1, heads=heads, channels=channels, padded_vocab=512)
