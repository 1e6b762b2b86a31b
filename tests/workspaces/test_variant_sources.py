"""Which files make up a variant. Nothing here compiles."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from team_workspaces import course, open_workspace

from gpt2_prof.core import InputError, Variant
from gpt2_prof.rules.files import file_warnings, macro_warnings
from gpt2_prof.toolchain.instrument import instrumented_model
from gpt2_prof.workspace.makefile import include_folders, named_folders
from gpt2_prof.workspace.sources import Sources


@pytest.fixture
def team(tmp_path):
    return course(tmp_path)


def sources(root, variant, baseline="milestone1"):
    return open_workspace(root, baseline)[1].sources(Variant.named(variant))


def test_files_take_the_places_that_the_grader_gives_them(team):
    origins = {
        name: str(path.relative_to(team)) for name, path in sources(team, "req_0+op_17").origins.items()
    }
    assert origins == {
        "gpt2.cuh": "kernels_op_17/gpt2.cuh",
        "utils/cuda_utils.cuh": "utils/cuda_utils.cuh",
        "kernels/attention.cuh": "kernels_req_0/attention.cuh",
        "kernels/cuda_check.h": "kernels_req_0/cuda_check.h",
        "kernels/encoder.cuh": "milestone1/encoder.cuh",
        "kernels/gelu.cuh": "kernels_op_17/gelu.cuh",
        "kernels/layernorm.cuh": "kernels_op_17/layernorm.cuh",
        "kernels/matmul.cuh": "kernels_req_0/matmul.cuh",
        "kernels/residual.cuh": "kernels_req_0/residual.cuh",
        "kernels/softmax.cuh": "milestone1/softmax.cuh",
        "kernels/tiles/product.cuh": "kernels_req_0/tiles/product.cuh",
        "kernels_op_9/softmax.cuh": "kernels_op_9/softmax.cuh",
    }


@pytest.mark.parametrize("header", ["common/launch_sizes.h", "tinylass/include/tinylass/constants.h"])
def test_an_edit_outside_the_repository_changes_only_the_variants_that_include_it(team, header):
    before = [sources(team, name).digest for name in ("req_0", "op_17")]
    with (team.parent / header).open("a") as file:
        file.write("constexpr int added = 1;\n")
    assert sources(team, "req_0").digest == before[0]
    assert sources(team, "op_17").digest != before[1]


def test_the_makefiles_own_folders_mean_their_merged_copies(team):
    search = sources(team, "req_0").search
    assert search.index(Path("kernels")) < search.index(team / "kernels")


def test_an_included_file_may_have_any_suffix(team):
    (team / "kernels_op_9" / "table.def").write_text("1, 2, 3\n")
    (team / "kernels_op_9" / "gelu.cuh").write_text('#include "table.def"\n')
    assert sources(team, "op_9").contents["kernels/table.def"] == b"1, 2, 3\n"


def test_an_include_that_a_macro_spells_finds_the_overlays_file(team):
    (team / "kernels_op_9" / "fast.cuh").write_text("// chosen\n")
    (team / "kernels_op_9" / "gelu.cuh").write_text('#define CHOICE "fast.cuh"\n#include CHOICE\n')
    assert sources(team, "op_9").contents["kernels/fast.cuh"] == b"// chosen\n"


def test_an_oversized_source_is_refused_unread(team):
    with (team / "kernels_op_9" / "gelu.cuh").open("wb") as file:
        file.truncate(1 << 32)
    with pytest.raises(InputError, match="64 MB"):
        sources(team, "op_9")


def test_a_file_that_another_overlay_includes_by_its_folder_is_not_called_unused(team):
    (team / "kernels_op_9" / "extra.cuh").write_text("\n")
    (team / "kernels_op_9" / "gelu.cuh").write_text('#include "../kernels_op_9/extra.cuh"\n')
    workspace = open_workspace(team, "milestone1")[1]
    assert list(file_warnings(sources(team, "op_9"), sources(team, "baseline"), workspace)) == []


@pytest.mark.parametrize(
    ("makefile", "folders"),
    [
        ("FLAGS = -O3 -I../a -I b \\\n  -isystem /c # -Id", ["../a", "b", "/c"]),
        ("FLAGS=-I$(LIB)/include\nLIB = ${HOME}/cutlass", ["/home/t/cutlass/include"]),
        ("HOME ?= /other\nA := -I$(HOME)\nA += -I$(abspath $(CURDIR)/..)", ["/home/t", "./.."]),
        ('all:\r\n\tnvcc -I"my headers" -I$(shell pwd)/x main.cu\r\n', ["my headers", "./x"]),
        ("FLAGS = -I$(UNSET)/include -I$(shell find . -name include) -DX-Iy", []),
        ("A = $(A)$(A)$(A)$(A) -Ix\nB = -I$(B)", ["x"]),
    ],
)
def test_a_makefiles_include_folders(makefile, folders):
    assert named_folders(makefile, {"HOME": "/home/t"}) == folders


@given(
    st.lists(
        st.sampled_from(["A", "B", "=", ":=", "+=", "$(A)", "$(B)", "$(", ")", " -I", "\n", "\\", "#", '"'])
    )
)
def test_no_makefile_gives_a_folder_with_a_variable_left_in_it(pieces):
    assert all(folder and "$" not in folder for folder in named_folders("".join(pieces), {}))


@pytest.mark.parametrize(
    ("makefile", "source", "flags", "named"),
    [
        ("FLAGS += -DOUR_TILE=$(SIZE)", "#ifndef OUR_TILE\n#endif", [], "OUR_TILE"),
        ("all:\n\tnvcc -O3 \\\n -D OUR_TILE a.cu", "int a[OUR_TILE];", ["-DOUR_TILE_2"], "OUR_TILE"),
        ("FLAGS=-DNDEBUG", "assert(n);", [], "NDEBUG"),
        ("FLAGS += -DOUR_TILE=32", "int a[OUR_TILE];", ["-DOUR_TILE=16"], None),
        ("FLAGS += -DOUR_TILE=32", "int OUR_TILES; // OUR_TILE", [], None),
        ("# FLAGS += -DOUR_TILE=32", "int a[OUR_TILE];", [], None),
    ],
)
def test_a_makefiles_macro_that_the_build_lacks_is_pointed_out(team, makefile, source, flags, named):
    (team / "Makefile").write_text(makefile)
    (team / "kernels_op_9" / "gelu.cuh").write_text(source)
    warnings = macro_warnings(sources(team, "op_9"), flags, open_workspace(team, "milestone1")[1])
    assert [f"-D for {named}," in warning.message for warning in warnings] == ([True] if named else [])


def test_folders_that_are_absent_or_another_toolkits_are_left_out(team):
    (team.parent / "cuda-11").mkdir()
    (team.parent / "cuda-11" / "cuda_runtime.h").touch()
    with (team / "Makefile").open("a") as file:
        file.write("INCLUDES += -I../cuda-11\n")
    assert include_folders(team) == [team, team.parent / "tinylass" / "include", team / "kernels"]


@pytest.mark.parametrize(
    ("model", "before", "after"),
    [
        (
            b'#include "kernels/gelu.cuh"\n/*\n#include "kernels/old.cuh"\n*/\ngelu_forward();',
            b"gelu.cuh",
            b"/*",
        ),
        (b'#include "kernels/gelu.cuh" /* two\nlines */\nint x;\ngelu_forward();', b"lines */", b"int x"),
        (
            b'// gelu_forward(x)\n#include "kernels/gelu.cuh"\n#ifdef A\n#endif\ngelu_forward();',
            b"gelu.cuh",
            b"#ifdef",
        ),
        (b'#include "model/layers.cuh"\n', b'"kernels/matmul.cuh"', b"layers.cuh"),
    ],
)
def test_the_range_macros_come_after_the_kernels_and_before_the_calls(model, before, after):
    files = {"gpt2.cuh": model, "model/layers.cuh": b"void layer() { matmul_forward(); }"}
    copy = instrumented_model(Sources(Variant(), files, {}), Path("/staged"))
    assert copy.index(before) < copy.index(b"gpt2prof_ranges.h") < copy.index(after)


@pytest.mark.parametrize(
    "body",
    [
        "#if A\nif (a) { fuse(1);\n#else\nif (b) { fuse(2);\n#endif\nfuse(3); }",
        "#if A\n{ fuse(1);\n#elif B\n{ fuse(2);\n#else\n{ fuse(3);\n#endif\n}",
        "#if A\n#if B\n{\n#else\n{ fuse(1);\n#endif\n#else\n{ fuse(2);\n#endif\n}",
        "#if A\n{\n#else\n#if B\n{ fuse(1);\n#else\n{ fuse(2);\n#endif\n#endif\n}",
        "{\n#ifdef A\n}\n#else\nfuse(1); }\n#endif",
    ],
)
def test_a_launcher_gets_one_range_in_every_branch_though_the_branches_leave_braces_open(body):
    model = f'#ifndef G\n#include "kernels/fuse.cuh"\nvoid gpt2_forward() {{\n{body}\n}}\n#endif\n'
    files = {"gpt2.cuh": model.encode(), "kernels/fuse.cuh": b"void fuse(int a) {}"}
    copy = instrumented_model(Sources(Variant(), files, {}), Path("/staged")).decode()
    assert body.replace("fuse(", 'Gpt2profRange::launcher("call fuse"), fuse(') in copy


@pytest.mark.parametrize("moved_on", [False, True])
def test_a_copy_of_the_baselines_file_is_needless_only_if_the_grader_would_find_the_same(team, moved_on):
    plain = (team / "milestone1" / "gelu.cuh").read_text()
    (team / "kernels_op_9" / "gelu.cuh").write_text(plain)
    (team / "kernels" / "gelu.cuh").write_text(plain + "int added;\n" * moved_on)
    workspace = open_workspace(team, "milestone1")[1]
    warnings = file_warnings(sources(team, "op_9"), sources(team, "baseline"), workspace)
    assert any("op_9/gelu.cuh" in w.problem for w in warnings if w.rule == "identical-files") != moved_on
