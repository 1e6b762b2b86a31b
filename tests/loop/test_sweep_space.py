"""What a sweep sets in the sources, and which configurations it has."""

import re
import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from team_workspaces import REPOSITORY

from gpt2_prof.core import InputError, Variant
from gpt2_prof.measure.sweep.space import configurations, parse_axes
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.tunables import find_tunable, with_values

FIRST_ATTEMPT = REPOSITORY / "examples" / "first_attempt"
LARGER = "template <int A, int B> constexpr int larger = A > B ? A : B;"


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
        "#define TILE /* a\n b */ 16",
        "// größe 😀\r\n#define TILE 4 * \\\r\n 4 // a \\\r\n b\r\n#define B 1\r\nstatic_assert(B);\r",
        f"{LARGER} constexpr int TILE = larger<64, 128>, B = larger<1, 2>; static_assert(B == 2);",
        f"{LARGER} constexpr int A = 1, B = larger<A, A>, TILE = larger<A, larger<A, B>> + 1;",
        "constexpr int A = 1, TILE = A < 2, B = 3 > A; static_assert(B);",
        "template <const int TILE = 2>\nstruct W { static constexpr int n = TILE; };\n"
        "static_assert(W<>::n == 7); constexpr int TILE = 1;",
        "template <int A = (2 > 1), int TILE = 2, class T = int> constexpr T f() { return A + TILE; }\n"
        "static_assert(f() == 8); constexpr int TILE = 1;",
        "enum { A = 1, TILE = A << 2, B = 3 }; static_assert(B == 3);",
        "enum class E : int { TILE = 2 }; constexpr int TILE = 1; static_assert(int(E::TILE) == 7);",
        "constexpr int A = 1, TILE(16);",
        "int const TILE = {16};",
        "constexpr int TILE{};",
        "struct S { static const int TILE; }; const int S::TILE = 2; const int TILE = 2; "
        "static_assert(S::TILE == 7);",
        "#if A\nconstexpr int TILE = 1;\n#elif B\nenum { TILE = 2 };\n#else\nconst int TILE{3};\n#endif",
        "#if A\nvoid f(int) {\n#else\nvoid f() {\n#endif\nconst int TILE = 1; static_assert(TILE == 7); }\n"
        "const int TILE = 2;",
        "#define EACH(i) for (int i = 0; i < 2; i++)\n"
        "void f() { EACH(i) { const int TILE = 1; static_assert(TILE == 7); } }\nconst int TILE = 2;",
        'const char *é = "ö;", *r = R"(\nconst int TILE = 1;)"; constexpr int TILE = \',\' + 1\'000;',
        "void f() { int TILE = 1; TILE = 2; }\nconstexpr int TILE = 16;",
        "struct dim3 { dim3(int); }; void f(int n) {\n#ifdef TILE\n{ dim3 grid(n * TILE); }\n#endif\n}",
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
        ("typedef float TILE;", "at kernels/a.cuh:1"),
        ("int n = library::TILE;", "at kernels/a.cuh:1"),
        ("#define LET(a, b) const int a = b;\nLET(TILE, 4)", "at kernels/a.cuh:2"),
        *(
            (f"#if X\nconst int TILE = 1;\n#else\n{other}\n#endif", "at kernels/a.cuh:4")
            for other in (
                "enum { A, TILE };",
                "constexpr int TILE[] = {1, 2};",
                "constexpr int TILE(A);",
                "constexpr dim3 TILE{16, 16};",
                "constexpr int TILE [[maybe_unused]] = 4;",
                "constexpr int TILE =\n#if Y\n1;\n#else\n2;\n#endif",
                "constexpr int TILE = 1\n#if Y\n* 2\n#endif\n;",
                "constexpr int TILE = 1 MORE;",
                "constexpr bool TILE = A < B, C = D > (2);",
                "#define DECLARE constexpr int TILE = 4;",
            )
        ),
    ],
)
def test_a_name_that_cannot_be_set_is_refused(text, words):
    with pytest.raises(InputError, match=re.escape(words)):
        swept(sources_of(text))


def test_a_type_can_be_swept():
    sources = sources_of("using V = Pack<float, 2>; template <class V = Pack<int, 2>> void f();")
    new = with_values(sources, {"V": "float4"}, [find_tunable(sources, "V")])
    assert new.text("kernels/a.cuh") == "using V = float4; template <class V = float4> void f();"


VALUES = [
    "4",
    "(A) * (B + 1)",
    "f<A, B>",
    "g<1, f<2, 3>>(4, 5)",
    "T<A, 2>::n",
    "(A > B)",
    "1 /* ,; */ + \\\n 2",
    "','",
]
FORMS = [
    "#define TILE @ // é\n",
    "static constexpr int P = f<1, 2>, TILE = @, Q{2};",
    "struct S { static const unsigned TILE{@}; };",
    "enum Sizes { TILE = @, Q };",
    "template <typename T, int TILE = @> __global__ void __launch_bounds__(TILE) k(T* __restrict__ p) {}",
    "template <const int TILE = @, bool Q = true> struct W { int a[TILE], b; };",
    "void h() { if (x) { const size_t TILE = @; k<TILE, 2><<<1, TILE>>>(p); } }",
]
BETWEEN = [
    "",
    "/* 😀 const int TILE = 1; */",
    "#ifdef X",
    "#else",
    "#endif",
    'auto s = "TILE = ö";',
    "int n = TILE;",
]


@given(
    st.lists(st.tuples(*map(st.sampled_from, (BETWEEN, FORMS, VALUES))), min_size=1, max_size=5),
    st.sampled_from(["\n", "\r\n"]),
)
def test_every_value_is_replaced_and_nothing_else(parts, newline):
    def written(value_of):
        return "".join(f"{before}\n{form.replace('@', value_of(value))}\n" for before, form, value in parts)

    new = swept(sources_of(written(str).replace("\n", newline))).text("kernels/a.cuh")
    assert new.replace("\r\n", "\n") == written(lambda value: " \\\n7" if "\n" in value else "7")


PIECES = [*"(){},;=\\\n\"'", "#define ", "const ", "int ", "TILE", " 4", "//", "/*", "*/", "\r\n", "é"]


@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_setting_a_value_never_moves_a_line(pieces):
    text = "".join(pieces)
    with suppress(InputError):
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
        (["A=1,2"], ["A ** 99 ** 99"], "write a power as"),
        (["A=1,2"], ["A.__class__"], "__class__ is not swept"),
        ([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "ABCDEFGHI"], [], "this one has 1,000,000,000"),
        ([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "ABCDEFGHI"], ["A"], "too many to filter"),
        ([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "ABCD"], ["A < 2"], "at most 1,000 configurations"),
    ],
)
def test_bad_requests_get_one_line(defines, where, words):
    with pytest.raises(InputError, match=words):
        configurations(parse_axes(defines), where)


def test_a_long_constraint_is_read_to_its_end():
    where = "A>0&&" * 50 + "A==3"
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
