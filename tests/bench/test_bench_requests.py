"""From the command line to the cases, which needs no GPU."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.core.shapes import Dims, parse_size
from gpt2_prof.measure.bench.plan import PATH_VARIABLE, Planner
from gpt2_prof.measure.bench.request import MAX_SLICES, BenchRequest, parse_slices
from gpt2_prof.workspace.variants import Workspace


@pytest.fixture(autouse=True)
def no_path_chosen(monkeypatch):
    monkeypatch.delenv(PATH_VARIABLE, raising=False)


def planned(*variants, root=None, arch="sm_90a", **options):
    root = root or bundled()
    return Planner(Workspace(root, root / "kernels"), arch).cases(BenchRequest.parse(variants, **options))


def column(cases, *fields):
    return list(dict.fromkeys(tuple(getattr(case, field) for field in fields) for case in cases))


@given(st.integers(1, MAX_SLICES), st.integers(0, 300), st.integers(1, 9), st.sampled_from(["-", ":", ".."]))
def test_a_range_of_slices_includes_both_ends(first, length, step, dash):
    last = min(MAX_SLICES, first + length)
    assert parse_slices([f"{first}{dash}{last}:{step}"]) == tuple(range(first, last + 1, step))


def test_lists_of_slices_are_merged():
    assert parse_slices(["8, 2", "1-3"]) == (1, 2, 3, 8)


@given(st.text("0123456789xX×-:.,² ", max_size=16))
def test_any_text_is_read_or_refused(text):
    for parse, is_valid in (
        (parse_size, lambda s: parse_size(str(s)) == s),
        (lambda t: parse_slices([t]), all),
    ):
        try:
            assert is_valid(parse(text))
        except InputError as error:
            assert "; " in str(error)


@given(st.integers(1, 9999), st.integers(1, 9999), st.integers(1, 9999))
def test_three_numbers_are_a_matmul(m, n, k):
    assert parse_size(f"{m}x{n}X{k}") == Dims(m, n, k)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--shape 4", "such as 4x64"),
        ("--shape 0x8x8", "within 1..524288"),
        ("--shape 4x1025", "keep T within"),
        ("--shape 65536x65536x8", "2^30 elements"),
        ("--shape 32x1024", "too large to verify"),
        ("--op conv", "choose from matmul"),
        ("--op gelu --shape 8x8x8", "only matmuls take MxNxK"),
        ("req_9", "has no variant"),
        ("--split-k-mode fast", "choose from auto"),
        ("--split-k-slices 0", "within 1..4096"),
        ("--split-k-slices 8-2", "count upwards"),
        ("--split-k-slices 1-999999999", "within 1..4096"),
        ("--split-k-slices 1:8:0", "out of range"),
        ("--split-k-slices two", "write 2,4,8"),
        ("--split-k-slices 1-4096", "over 2000 cases"),
        ("--split-k-slices 2 --split-k-mode auto", "take no slices"),
        ("--split-k-slices 2 --op gelu", "add --op matmul"),
        ("req_0 --split-k-slices 2", "split-K schedules"),
        ("--split-k-slices 2 --chart sweep.exe", "name a .png"),
        ("req_0 --chart sweep.png", "add --split-k-slices"),
        ("--group-size 48", "choose from 16"),
        ("--group-size 128 --shape 4x4x96", "don't divide K"),
        ("--op matmul-int4 --shape 4x4x50", "multiple of 32"),
        ("req_0 --op matmul-gather", "req_0 has none of these ops"),
    ],
)
def test_a_bad_request_is_refused_before_a_gpu_is_needed(gpt2prof, tmp_path, arguments, words):
    done = gpt2prof("bench", *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_a_pass_stands_for_its_five_matmuls():
    assert [str(case.shape) for case in planned("req_0", ops=["matmul"], shapes=["2x5"])] == [
        *("10x2304x768", "10x768x768", "10x3072x768", "10x768x3072", "10x50304x768")
    ]


def test_an_overlay_gets_the_ops_that_it_changes():
    assert column(planned("req_3"), "op") == [("attention",), ("softmax",), ("layernorm",), ("forward",)]


def test_only_hopper_has_two_paths(monkeypatch):
    options = {"shapes": ["8x8x8"]}
    assert column(planned("req_1", **options), "path") == [("hopper",), ("portable",)]
    assert column(planned("req_1", arch="sm_86", **options), "path") == [("portable",)]
    assert column(planned("req_0", **options), "path") == [(None,)]
    monkeypatch.setenv(PATH_VARIABLE, "hopper")
    assert column(planned("req_1", **options), "path") == [("hopper",)]
    with pytest.raises(InputError, match="sm_86 lacks"):
        planned("req_1", arch="sm_86", **options)


def test_the_packed_layout_is_measured_on_the_portable_path():
    assert column(planned("req_1+req_3", ops=["forward"]), "path", "layout") == [
        *(("hopper", "aligned"), ("portable", "aligned"), ("portable", "packed"))
    ]


def test_a_sweep_crosses_modes_with_slices_and_implies_op_10():
    cases = planned(arch="sm_86", shapes=["242x242x300"], modes=["serial,auto"], slices=["2-3"])
    assert column(cases, "variant", "path", "slices_asked") == [
        *(("op_10", "serial", 2), ("op_10", "serial", 3), ("op_10", "auto", None))
    ]


def test_int4_takes_each_group_size_that_divides_k():
    assert [case.group_size for case in planned(ops=["matmul-int4"], shapes=["4x4x96"])] == [16, 32, 96]


def test_a_teams_workspace_gets_what_it_has(workspace):
    for name in ("kernels_req_1", "kernels_req_2", "kernels_req_3", "kernels_op_10"):
        shutil.rmtree(workspace / name)
    (workspace / "kernels" / "softmax.cuh").write_text(
        "__global__ void softmax_forward_kernel(float* out) {}"
    )
    cases = planned(root=workspace)
    assert column(cases, "variant") == [("baseline",), ("req_0",)]
    assert {case.op for case in cases} == {
        "encoder",
        "layernorm",
        "matmul",
        "attention",
        "residual",
        "gelu",
        "forward",
    }
    for options, words in (({"ops": ["softmax"]}, "no softmax"), ({"ops": ["matmul-int4"]}, "no prototypes")):
        with pytest.raises(InputError, match=words):
            planned(root=workspace, **options)


@pytest.mark.parametrize("op", ["decode", "decode-attention"])
def test_a_decode_step_needs_a_context(op):
    with pytest.raises(InputError, match="at least 2"):
        planned("req_6", ops=[op], shapes=["1x1"])
    assert planned("req_6", ops=[op], shapes=["1x2"])


def test_only_a_cache_behind_the_globals_has_decode_attention(workspace):
    assert column(planned(ops=["decode-attention"]), "variant") == [("req_6",)]
    assert column(planned("req_6"), "op") == [("attention",), ("decode-attention",), ("forward",)]
    for cases in (planned("req_6+req_4"), planned("req_6", shapes=["1x1"])):
        assert column(cases, "op") == [("attention",), ("forward",)]
    with (workspace / "gpt2.cuh").open("a") as model:
        model.write("const float* gpt2_step(GPT2* model) { return nullptr; }")
    with pytest.raises(InputError, match="no decode-attention"):
        planned("req_6", root=workspace, ops=["decode-attention"])
