"""The baseline's own source with one mistake at a time, compiled for the CPU and verified."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from mutants import MUTANTS, assert_is_caught, of, write_mutant
from path_mutants import PATH_MUTANTS, write_overlay
from path_verdicts import assert_is_caught_truly
from right_variants import RIGHT_VARIANTS
from team_workspaces import REPOSITORY, copy

from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.verify.cases import VerifyCase, plan_cases
from gpt2_prof.measure.verify.likely_causes import with_likely_causes
from gpt2_prof.measure.verify.scan import ScanPlan, bytes_needed
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.runs.code_paths import CodePaths
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.source.size_constants import size_constants
from gpt2_prof.toolchain.compile import own_lines
from gpt2_prof.toolchain.shim import entry_point
from gpt2_prof.workloads.checkpoint import read_checkpoint, write_checkpoint
from gpt2_prof.workloads.weights import random_checkpoint
from gpt2_prof.workloads.workload import seeded_tokens

pytestmark = pytest.mark.slow

ON_CPU = Path(__file__).with_name("cuda_on_cpu")
NARROW = ModelConfig(max_positions=256, vocab=100, layers=1, heads=2, channels=128, padded_vocab=128)
LONG = ModelConfig(vocab=100, layers=2, heads=1, channels=16, padded_vocab=128)
# These show only with GPT-2's own heads, channels or vocabulary, so they are left to the GPU.
NEED_WIDTH = (
    *("head_index_in_a_byte", "last_token_is_clamped", "wide_blocks_miss_last_logits"),
    *("gelu_grid_is_capped", "large_residual_drops_tail"),
)


def staged(folder, mutant=None):
    for name in ("kernels", "utils"):
        copy(REPOSITORY / name, folder / name)
    shutil.copy(REPOSITORY / "gpt2.cuh", folder)
    if mutant:
        write_mutant(mutant, folder / "kernels")
    return folder


def compiled(folder):
    for header in (*(folder / "kernels").iterdir(), folder / "gpt2.cuh"):
        header.write_text(
            re.sub(r"(\w+)<<<(.*?)>>>", r'launch("\1", \1, \2)', header.read_text(), flags=re.S)
        )
    entries = "".join(f'extern "C" {entry_point(op)}\n' for op in REQUIRED_OPS.values())
    (folder / "model.cpp").write_text((ON_CPU / "model.cpp").read_text() + entries)
    flags = ["-O2", "-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-Wl,-Bsymbolic", f"-I{ON_CPU}"]
    subprocess.run(["c++", *flags, "model.cpp", "-o", "model.so"], cwd=folder, check=True)
    return folder / "model.so"


def verified(folder, mutant=None, fused=None, checkpoint=None):
    """The op that is `fused` is not called alone. The scan has room for only 256 tokens, to be quick."""
    cases = plan_cases(Settings(model=NARROW, shapes=[Shape(1, 128)]))
    cases = [case for case in cases if case.op != fused]
    room = VerifyCase("forward", "", Shape(1, NARROW.max_positions) if fused else Shape(4, 64), None)
    scan = ScanPlan(model=NARROW, memory_bytes=bytes_needed(room, NARROW))
    files = {
        "library": compiled(staged(folder, mutant)),
        "checkpoint": checkpoint or random_checkpoint(NARROW),
    }
    job = VerifyJob(**files, precision="fp32", cases=cases, scan=scan, device="cpu")
    return with_likely_causes(list(Verifier(job).checks()))


def test_the_baseline_itself_passes_without_a_warning(tmp_path):
    checks = verified(tmp_path)
    assert [check.describe() for check in checks if check.warning or not check.passed] == []
    assert {check.op for check in checks if check.hard} == {*REQUIRED_OPS, "forward"} - {"residual"}


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_is_caught_and_named(tmp_path, name):
    assert_is_caught(name, verified(tmp_path, name))


@pytest.mark.parametrize("name", ["unscaled_maximum", "gelu_quotient"])
def test_an_overflow_is_named_where_the_weights_cause_it_on_the_ordinary_input(tmp_path, name):
    _, tensors = read_checkpoint(random_checkpoint(NARROW))
    large = write_checkpoint(tmp_path / "large.bin", NARROW, lambda tensor, _: 4 * tensors[tensor])
    checks = verified(tmp_path, name, checkpoint=large)
    assert not any(check.hard for check in checks if not check.passed)
    assert_is_caught(name, checks)


@pytest.mark.parametrize("name", ["no_maximum", "first_score_as_maximum", "maximum_of_32", "masked_maximum"])
def test_a_wrong_maximum_is_caught_in_a_fused_attention(tmp_path, name):
    (wrong,) = (check for check in verified(tmp_path, name, fused="attention") if not check.passed)
    assert "forward (large scores)" in wrong.describe() and "the whole row's maximum" in wrong.cause


def test_a_fault_on_some_tokens_is_not_taken_for_kept_state(tmp_path, monkeypatch):
    timed, other = (set(seeded_tokens(Shape(1, 35), NARROW.vocab, seed)) for seed in (0, 1))
    wrong = f"blockIdx.x % T * (inp[blockIdx.x] != {max(timed - other)})"
    monkeypatch.setitem(MUTANTS, "one_token", (of("encoder", "blockIdx.x % T", wrong),))
    checks = verified(tmp_path, "one_token", fused="encoder")
    (ragged,) = (check for check in checks if (check.op, check.shape) == ("forward", Shape(1, 35)))
    assert "wrong in the same way each time" in ragged.cause


def scanned(folder, name, entry):
    """Verify an overlay on a model as long as GPT-2. An op at fault is verified alone, to be quick."""
    write_overlay(name, entry, staged(folder))
    for file in (folder / f"kernels_{name}").iterdir():
        file.replace(folder / file.name if file.name == "gpt2.cuh" else folder / "kernels" / file.name)
    library = compiled(folder)
    expand = ["c++", "-E", f"-I{ON_CPU}", folder / "model.cpp"]
    source = own_lines(subprocess.run(expand, capture_output=True, check=True).stdout, folder).decode()
    functions = {op.name: op.function for op in REQUIRED_OPS.values()} | {"forward": "gpt2_forward"}
    paths = CodePaths(constants={op: size_constants(source, function) for op, function in functions.items()})
    ops = [entry.op] if entry.op in REQUIRED_OPS else []
    job = VerifyJob(
        library=library,
        checkpoint=random_checkpoint(LONG),
        precision="fp32",
        cases=plan_cases(Settings(model=LONG, ops=ops)),
        scan=ScanPlan(model=LONG, paths=paths),
        device="cpu",
    )
    return with_likely_causes(list(Verifier(job).checks()))


@pytest.mark.parametrize(
    "name", [n for n, entry in PATH_MUTANTS.items() if entry.on_cpu and n not in NEED_WIDTH]
)
def test_a_wrong_path_is_caught_with_a_true_cause_or_none(tmp_path, name):
    assert_is_caught_truly(name, scanned(tmp_path, name, PATH_MUTANTS[name]))


@pytest.mark.parametrize("name", [name for name, entry in RIGHT_VARIANTS.items() if entry.on_cpu])
def test_right_but_unusual_code_passes(tmp_path, name):
    checks = scanned(tmp_path, name, RIGHT_VARIANTS[name])
    assert [check.describe() for check in checks if check.warning or not check.passed] == []
