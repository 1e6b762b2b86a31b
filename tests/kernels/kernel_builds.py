"""The libraries and models that the GPU tests run."""

from dataclasses import replace
from pathlib import Path

from gpt2_prof.core import ModelConfig
from gpt2_prof.core.files import bundled
from gpt2_prof.measure.bench.runner import build_library, sources_of
from gpt2_prof.toolchain.build import BuildOptions
from gpt2_prof.toolchain.discovery import find_toolkit
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workspace.variants import Workspace

WORKSPACE = Workspace(bundled(), bundled() / "kernels")
MODEL_SIZES = ((768, 12), (1024, 16), (1280, 20), (1600, 25))  # channels and heads of GPT-2's four


def one_layer(channels, heads):
    return ModelConfig(vocab=500, layers=1, heads=heads, channels=channels, padded_vocab=512)


def build_for_tests(variant, library):
    """As `gpt2prof bench` builds it, but that a build with packed activations also heeds PRETEND_SMS."""
    options = BuildOptions(find_toolkit(), choose_arch())
    if library == "packed":
        options = replace(
            options, include=(Path(__file__).parent,), extra_flags=("--pre-include=pretend_sms.h",)
        )
    return build_library(sources_of(WORKSPACE, variant), options, library)
