"""The ops, variants and names that the rest of the package is built on."""

import ast
from collections import defaultdict

import pytest

from gpt2_prof.core import ModelConfig, Shape, Variant
from gpt2_prof.core.files import PACKAGE
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.trials import GuardedCase
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.ops import OPS
from gpt2_prof.ops.op import Operands
from gpt2_prof.runs.manifest import VariantRecord


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path.name)
    assert len(homes) > 100
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_an_unknown_op_is_not_verified_as_another(cpu_library, tiny_checkpoint):
    cases = [VerifyCase("swish", "swish", Shape(1, 4), 16)]
    job = VerifyJob(
        library=cpu_library, checkpoint=tiny_checkpoint, precision="fp32", cases=cases, device="cpu"
    )
    with pytest.raises(KeyError, match="swish"):
        next(Verifier(job).checks())


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.parameters])
def test_an_op_supplies_exactly_the_arguments_of_its_signature(name):
    op, model = OPS[name], ModelConfig(max_positions=8, vocab=9, heads=2, channels=8, padded_vocab=16)
    op_case = op.make_case(Operands(model, Shape(2, 3), "cpu", site="fc"))
    assert {*op_case.scalars, *GuardedCase(op_case).buffers} == set(op.types)


@pytest.mark.parametrize(
    ("header", "defined"),
    [
        (
            "inline void softmax_forward(float* __restrict__ att, const int heads,\n int T, float scale) {",
            True,
        ),
        ("void softmax_forward(float* out, float* inp, int T, float scale) {", False),
        ("__global__ void softmax_forward_kernel(float* att, int heads, int T, float scale) {", False),
    ],
)
def test_an_optional_op_is_recognised_by_its_signature(header, defined):
    assert OPS["softmax"].is_defined_in(header) == defined


def test_a_variant_survives_the_manifest():
    variant = Variant(("req_1", "op_7"), (("TILE", "32"),), against="req_1")
    record = VariantRecord(name=variant.name, macros=dict(variant.macros), against=variant.against)
    assert VariantRecord.model_validate_json(record.model_dump_json()).variant == variant
    assert variant.flags == ["-DTILE=32"] and variant.name != Variant(variant.overlays).name
