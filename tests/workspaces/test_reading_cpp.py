"""What source/ reads from C++ text for the build, the rules and `pack`."""

import pytest

from gpt2_prof.ops import OPS, short_label
from gpt2_prof.source.constants import constants_in
from gpt2_prof.source.definitions import file_scope_names
from gpt2_prof.source.edits import Replacement, replaced
from gpt2_prof.source.lexer import includes, masked, tokens, words
from gpt2_prof.source.queries import Code
from gpt2_prof.source.uses import host_call_statements


def code_of(text):
    return Code({"a.cuh": text})


def test_a_string_opens_no_comment():
    text = 'auto a = "kernels/*.cuh";\n#include "b.cuh"\nint c; /* d */\n'
    assert len(masked(text)) == len(text)
    assert (includes(text), words(text)) == (["b.cuh"], {"auto", "a", "include", "int", "c"})


def test_only_includes_that_are_code_count():
    text = '/*\n#include "a.h"\n*/\n// \\\n#include "b.h"\n\t# include <c//d.h> // e\r\n#include NAME\n'
    assert includes(text) == ["c//d.h"]


def test_tokens_keep_their_literals():
    assert tokens("f('\"', \"a // b\", 1'000); // c") == [
        "f",
        "(",
        "'\"'",
        ",",
        '"a // b"',
        ",",
        "1'000",
        ")",
        ";",
    ]


def test_a_macro_may_make_a_string_of_a_parameter_named_error():
    text = "#define CHECK(error) { report(#error); error; }\nvoid op() { CHECK(cudaMalloc(0)); }"
    assert [call.name for call in code_of(text).calls("op")] == ["report", "cudaMalloc"]


def test_replacements_keep_the_lines():
    assert replaced("a\nb c", [Replacement(0, 3, "x"), Replacement(4, 4, "y")]) == " \\\nx yc"


def test_constants_are_listed_as_they_are_written():
    text = (
        "#define A 4 // x\n#define F(x) x\nconstexpr int B = A + 1, C{2};\ntemplate <int D = 8> void f();\n"
    )
    assert constants_in(text) == [
        ("A", "4", False),
        ("B", "A + 1", False),
        ("C", "2", False),
        ("D", "8", True),
    ]


@pytest.mark.parametrize(
    ("extents", "addends", "may_be_padded"),
    [
        (("8", "STRIDE"), [32, 1], True),
        (("8 * (WIDTH + 4)",), [32, 4], True),
        (("8", "2 * 4 + 8"), [8, 8], True),
        (("8", "UNKNOWN + PAD"), [None, 1], True),
        (("8", "WIDTH + DEFAULT"), [32, None], True),
        (("8", "WIDTH + 0"), [32, 0], False),
        (("8", "ITSELF"), [None], False),
        (("256",), [], False),
    ],
)
def test_a_rows_length_is_worked_out(extents, addends, may_be_padded):
    found = code_of(
        "#define WIDTH (1 << 5)\n#define ITSELF ITSELF\nenum { PAD = 1 };\n"
        "const int STRIDE = WIDTH + PAD;\ntemplate <int DEFAULT = 1> void f();"
    ).extents
    assert (found.row_addends(extents), found.may_be_padded(extents)) == (addends, may_be_padded)


@pytest.mark.parametrize(
    ("statement", "count"),
    [
        ("n = (n + 31) & ~31", 1),
        ("n = (n + 31) & (~(size_t)31)", 1),
        ("n = 4 * ((n + 31) / 32) * 32", 1),
        ("n = UP(n, 32) * 32", 1),
        ("n = ceil_div(n, 32) * 32", 1),
        ("n += 32 - n % 32", 1),
        ("n = n / 32 * 4", 0),
    ],
)
def test_rounding_to_a_multiple(statement, count):
    text = f"#define UP(a, b) (((a) + (b) - 1) / (b))\nvoid f(int n) {{ {statement}; }}"
    assert code_of(text).roundings_to_multiples("a.cuh") == count


def test_qualifiers_and_constant_memory_are_read_from_declarations():
    code = code_of(
        "__constant__ __align__(16) float table[4] = {1, 2}, scale;\n"
        "__global__ void __launch_bounds__(64) k(float* __restrict__ a, /* __restrict__ */ float* b) {\n"
        "  float* __restrict__ c = b; }"
    )
    assert (code.restricted_parameters("k"), code.constant_memory()) == (1, ["table", "scale"])


def test_a_buffer_is_used_through_a_macro_of_another_file():
    texts = {"a.cuh": "#define AT(i) (::cache + i)\nfloat* cache;", "b.cuh": "void f() {\n g(AT(1));\n}"}
    assert Code(texts).buffer_uses("cache") == [("b.cuh", 2)]


def test_names_at_file_scope():
    text = (
        "extern int a; namespace n { int b; } struct C { int d; }; typedef int E; using F = int;\n"
        "template <int G = 1> __forceinline__ float h(float i) { int j; } enum K { }; static int l[2], m = a;"
    )
    assert file_scope_names(text) == {"C", "E", "F", "h", "K", "l", "m"}


def test_a_call_is_found_where_it_is_written():
    text = "// é\r\nvoid f() { /* g(); */ if (a)\r\n  n::g<2>(b); }"
    assert list(host_call_statements(text)) == [("g", text.index("n::g"), True)]


@pytest.mark.parametrize(("first", "defined"), [("real* att", True), ("double* att", False)])
def test_an_optional_op_may_name_its_floats_by_an_alias(first, defined):
    header = f"void softmax_forward({first}, int heads, int T, float scale) {{}}"
    assert OPS["softmax"].is_defined_in(header) is defined


def test_a_fused_part_keeps_its_whole_label():
    assert [short_label(part) for part in ("attention+attproj", "pv", "fc")] == [
        "attention + attproj",
        "PV",
        "fc",
    ]
