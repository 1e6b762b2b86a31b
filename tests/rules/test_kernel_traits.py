import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.techniques import reduction, tiling
from gpt2_prof.toolchain.ptx import read_kernels
from gpt2_prof.toolchain.traits import traits


@pytest.fixture(
    scope="module", params=[["-arch=sm_86", "-rdc=true"], ["-arch=sm_90a"]], ids=["sm_86", "sm_90a"]
)
def zoo(request, tmp_path_factory):
    ptx = tmp_path_factory.mktemp("zoo") / "zoo.ptx"
    source = Path(__file__).with_name("zoo.cu")
    subprocess.run(["nvcc", "-O3", "-lineinfo", *request.param, "-ptx", source, "-o", ptx], check=True)
    return {kernel.name: kernel for kernel in read_kernels(ptx.read_text())}


@pytest.mark.nvcc
def test_tiling_needs_shared_memory_and_reuse_in_registers(zoo):
    expected = {
        "naive": "no",
        "registers_only": "no",
        "shared_only": "no",
        "joint": "yes",
        "joint_not_unrolled": "unsure",
    }
    assert {name: tiling.rule(zoo[name])[0] for name in expected} == expected


@pytest.mark.nvcc
def test_tensor_formats_are_read_through_calls_and_never_from_comments(zoo):
    found = {name: set(formats) for name, kernel in zoo.items() if (formats := traits(kernel).tensor_formats)}
    assert found == {"wmma_tf32": {"TF32"}, "wmma_fp16": {"FP16"}, "wmma_bf16": {"BF16"}}


@pytest.mark.nvcc
def test_only_a_tree_is_surely_a_reduction(zoo):
    expected = {
        "serial_softmax": "no",
        "tree_softmax": "yes",
        "shuffled": "yes",
        "first_thread_sums": "unsure",
        "first_thread_sums_partials": "unsure",
        "atomic_sum": "unsure",
    }
    assert {name: reduction.rule(zoo[name])[0] for name in expected} == expected


@pytest.mark.nvcc
def test_a_softmax_is_not_taken_for_a_matrix_product(zoo):
    assert traits(zoo["naive"]).multiplies
    assert not traits(zoo["serial_softmax"]).multiplies
    assert not traits(zoo["tree_softmax"]).multiplies


@pytest.mark.nvcc
def test_a_digest_ignores_names_and_nothing_else(zoo):
    assert zoo["twin"].digest == zoo["naive"].digest
    assert len({kernel.digest for kernel in zoo.values()}) == len(zoo) - 1


names = st.from_regex(r"[a-z][a-z0-9_]{0,20}", fullmatch=True)


@given(st.lists(names, max_size=3), names, st.booleans(), st.sampled_from(["", "ILi3EE"]))
def test_a_mangled_name_gives_back_the_written_one(namespaces, name, static, template):
    scope = "".join(f"{len(space)}{space}" for space in namespaces)
    own = f"{'L' * static}{len(name)}{name}{template}"
    assert short_name(f"_ZN{scope}{own}EPf" if scope else f"_Z{own}Pf") == name
    assert short_name(name) == name


@given(
    st.lists(
        st.sampled_from([".entry k(", ".func f(", ")", "{", "}", ";", "\n", "add.f32 %f1, %f2", "f", "["])
    )
)
def test_broken_ptx_has_no_technique(pieces):
    for kernel in read_kernels(" ".join(pieces)):
        assert not traits(kernel).multiplies
        assert reduction.rule(kernel)[0] == "no"


def test_an_outline_survives_the_compilers_rearranging_but_no_other_instruction():
    code = "mov.f32 %f2, %f1; ld.global.f32 %f3, [%rd1+4]; sub.f32 %f4, %f3, %f2;"
    rearranged = "ld.global.f32 %f7, [%rd2+4]; sub.f32 %f8, %f7, %f1;"
    bodies = [code, rearranged, code.replace("sub", "add"), code.replace("+4", "+8")]
    first, *others = (read_kernels(f".entry k() {{ {body} }}")[0] for body in bodies)
    assert [other.outline == first.outline for other in others] == [True, False, False]
    assert others[0].digest != first.digest
