"""What a sweep sets in the sources, and which configurations it has."""

import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from team_workspaces import REPOSITORY

from gpt2_prof.core import InputError, Variant
from gpt2_prof.measure.sweep_space import configurations, parse_axes
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.tunables import definitions_in, find_tunable, with_values

FIRST_ATTEMPT = REPOSITORY / "examples" / "first_attempt"


def sources_of(text, other=""):
    return Sources(Variant(), {"kernels/a.cuh": text.encode(), "kernels/b.cuh": other.encode()}, {})


def swept(sources, file=""):
    return with_values(sources, {"TILE": "7"}, [find_tunable(sources, "TILE", file)])


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize(
    "text",
    [
        "#define TILE 16",
        "#ifndef TILE\n#define TILE 16 // the side\n#endif",
        "  #  define\tTILE (4 * \\\n   4) /* a\n b */",
        "#if 0\n#define TILE 8\n#else\n#define TILE 16\n#endif",
        "\ufeff#define TILE 16\r\n#define TILE_K 3\r\nstatic_assert(TILE_K == 3);\r",
        "#define TILE",
        "constexpr int TILE = 16;",
        "constexpr int TILE{16};",
        "static const unsigned int A = (1, 2), TILE =\n 4 * A, B = 3; static_assert(A == 2 && B == 3);",
        "struct S { static constexpr auto TILE = 16; }; constexpr int TILE = S::TILE + 1;",
        '// #define TILE 3\nconst char* s = "const int TILE = 4;";\n'
        "int f(const int TILE = 5) { return TILE; }\nconstexpr int TILE = 16; // é",
        "#ifdef TILE\n#endif",
    ],
)
def test_the_compiler_sees_the_new_value_on_the_same_lines(text):
    lines = text.count("\n") + 2
    new = swept(sources_of(f"{text}\nstatic_assert(TILE == 7 && __LINE__ == {lines});\n"))
    command = ["c++", "-std=c++17", "-fsyntax-only", "-xc++", *new.variant.flags, "-"]
    subprocess.run(command, input=new.contents["kernels/a.cuh"], check=True)


def test_comments_strings_and_parameters_are_left_alone():
    text = '// #define TILE 3\nputs("const int TILE = 4;"); void f(const int TILE = 5) {}\n'
    text += "#define TILE 1 // x\n"
    assert swept(sources_of(text)).text("kernels/a.cuh") == text.replace("TILE 1", "TILE 7")


def test_a_name_is_set_in_every_file_unless_one_is_named():
    sources = sources_of("#define TILE 1", "#define TILE 2")
    assert set(swept(sources).contents.values()) == {b"#define TILE 7"}
    assert find_tunable(sources, "TILE").value is None
    assert swept(sources, "kernels_req_0/b.cuh").text("kernels/a.cuh") == "#define TILE 1"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#define TILE_W 4\n// TILE", "did you mean TILE_W?"),
        ("void f() { int TILE = 4; }", "not a plain #define or a constant"),
        ("template <int TILE> void f();", "not a plain #define or a constant"),
        ("#define TILE(x) x", "not a plain #define or a constant"),
    ],
)
def test_a_name_that_cannot_be_set_is_refused(text, words):
    with pytest.raises(InputError, match=re.escape(words)):
        swept(sources_of(text))


PIECES = [*"(){},;=\\\n\"'", "#define ", "const ", "int ", "TILE", " 4", "//", "/*", "*/", "\r\n", "é"]


@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_setting_a_value_never_moves_a_line(pieces):
    text = "".join(pieces)
    if any(one.name == "TILE" for one in definitions_in("", text)):
        assert swept(sources_of(text)).text("kernels/a.cuh").count("\n") == text.count("\n")


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("A == 2 * B", ["2 1", "4 2"]),
        ("A / B == 1 && !(B == 1) && B != 2", ["3 3", "4 3"]),  # as in C, 4 / 3 is 1
        ("A % (B - 1) == 1 || max(A, B) < 2", ["3 3"]),  # dividing by zero meets nothing
    ],
)
def test_constraints_are_read_as_in_c(where, kept):
    found = configurations(parse_axes(["A=2,3,4", "B=1, 2,3,3"]), [where])
    assert [" ".join(one.values()) for one in found] == kept


@pytest.mark.parametrize(
    ("defines", "where", "words"),
    [
        ([], [], "needs something to vary"),
        (["TILE"], [], "write NAME=V1,V2"),
        (["TILE=1,,2"], [], "can't be a value"),
        (["TILE=1;exit(0)"], [], "can't be a value"),
        (["A=1", "A=2"], [], "given twice"),
        (["A=1,2"], ["A = 1"], "write a condition"),
        (["A=1,2"], ["B > 1"], "B is not swept"),
        (["A=1,2"], ["A > 2"], "none of the 2"),
        (["A=1,2"], ["A ** 99 ** 99"], "use arithmetic"),
        (["A=1,2"], ["A.__class__"], "use arithmetic"),
        ([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "ABCDEFGHI"], [], "this one has 1,000,000,000"),
        ([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "ABCDEFGHI"], ["A"], "too many to filter"),
        ([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "ABCD"], ["A < 2"], "at most 1,000 configurations"),
    ],
)
def test_bad_requests_get_one_line(defines, where, words):
    with pytest.raises(InputError, match=words):
        configurations(parse_axes(defines), where)


def test_a_long_constraint_is_read_to_its_end():
    where = "A>0&&" * 50 + "A==3"  # within the limit as typed, and past it with each && spelled out
    assert configurations(parse_axes(["A=2,3,4"]), [where]) == [{"A": "3"}]


def test_the_limit_counts_what_the_constraints_keep():
    axes = parse_axes([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "ABCD"])
    assert len(configurations(axes, ["A == B"])) == 1000


def test_a_dry_run_lists_the_plan_and_writes_nothing(gpt2prof, tmp_path):
    asked = ("sweep", "op_12", "-D", "TILE=32,64", "-DPER=2,4", "--where", "TILE == 16 * PER", "--dry-run")
    done = gpt2prof(*asked, "--workspace", FIRST_ATTEMPT)
    assert "TILE is set at kernels_op_12/matmul.cuh:5" in done.stdout
    assert "2 configurations. Nothing was built." in done.stdout
    script = gpt2prof(*asked, "--workspace", FIRST_ATTEMPT, "--submit", "--account", "a").stdout
    assert (script.count("#!/bin/bash"), "nvperf" in script) == (1, False)
    assert "--where 'TILE == 16 * PER'" in script
    assert "add --submit" in gpt2prof(*asked, "--account", "a").stderr
    assert not list(tmp_path.iterdir())
