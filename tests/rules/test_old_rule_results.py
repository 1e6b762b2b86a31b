"""The facts that formats 1 and 2 kept only in a rule's message."""

import json

import pytest

from gpt2_prof.core.records import write_record
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.rule_results import RuleResult, Rules

OLD = [
    (
        "precision",
        "tensor cores run in BF16/FP16 in a, b, c, d and 2 more; this overlay must use TF32",
        {
            "kernels": ["a", "b", "c", "d"],
            "formats": ["BF16", "FP16"],
            "remedy": "this overlay must use TF32",
        },
    ),
    (
        "host-calls",
        "cudaMalloc at k/a.cuh:5 (in a loop), cudaMalloc at k/b.cuh:7: an op allocates on every call; "
        "allocate once and keep the buffer",
        {"places": [("k/a.cuh", 5), ("k/b.cuh", 7)], "remedy": "allocate once and keep the buffer"},
    ),
    (
        "title",
        'it seems to be x (y); if so, put the lines `technique = "padding"` into',
        {"technique": "padding"},
    ),
    ("swizzling", "swizzling: used nowhere. It has none", {"use": "unused", "remedy": ""}),
    ("padding", "padding: the build doesn't settle whether it is used. k: x", {"use": "unsettled"}),
    (
        "plain-baseline",
        "the baseline's set-up code refers to cuBLAS or tensor cores; its ops may use them",
        {"use": "unsettled", "remedy": ""},
    ),
    (
        "changes",
        "it is already merged into the root: x; name the plain kernels with --baseline",
        {"merged": True, "flag": "--baseline", "problem": "it is already merged into the root: x"},
    ),
    (
        "raw-mma",
        "x: used. k: has mma.sync m16n8k8 in TF32, and ldmatrix",
        {"mma_shapes": ["m16n8k8"], "formats": ["TF32"], "use": "used"},
    ),
]


@pytest.mark.parametrize(("rule", "message", "facts"), OLD)
def test_an_old_result_gets_its_facts(tmp_path, rule, message, facts):
    path = tmp_path / "rules.json"
    path.write_text(json.dumps({"results": [{"rule": rule, "level": "warning", "message": message}]}))
    (result,) = read_stored(path, Rules).results
    assert result.message == message
    assert {name: getattr(result, name) for name in facts} == facts


def test_a_new_results_message_is_not_read(tmp_path):
    rules = Rules(results=[RuleResult.of("padding", "pass", "a: used nowhere. b", use="used")])
    write_record(tmp_path / "rules.json", rules)
    assert read_stored(tmp_path / "rules.json", Rules) == rules
