"""--where means what it means to a C++ compiler, or is refused."""

import itertools
import random
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.core import InputError
from gpt2_prof.measure.sweep.space import configurations, parse_axes

AXES = {"A": ["-7", "0", "3", "010"], "B": ["-2", "1", "4u"], "C": ["true", "0x10L", "2.5f"]}
LITERALS = [
    *("0", "1", "2", "3", "-1", "-5", "017", "0x1F", "0b101", "1'000", "2u", "3L", "5UL", "7llu", "true"),
    *("0x80000000", "2147483648", "4294967295U", "0.1", "0.1f", "1e1", ".5F", "0x1p-1", "sizeof(float)"),
]
OPERATORS = [*"+-*/%<>&|^", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "and", "or", "bitand", "xor"]
PREFIXES = ["!", "-", "+", "~", "(int)", "(unsigned)", "(long)", "(float)", "(bool)", "(size_t)"]
PRELUDE = """
#include <cstddef>
#include <cstdio>
#include <type_traits>
template <class T, class U> std::common_type_t<T, U, int> min(T a, U b) {
    std::common_type_t<T, U, int> x = a, y = b; return y < x ? y : x;
}
template <class T, class U> std::common_type_t<T, U, int> max(T a, U b) {
    std::common_type_t<T, U, int> x = a, y = b; return y > x ? y : x;
}
"""


def kept(where, *defines):
    try:
        return [" ".join(values.values()) for values in configurations(parse_axes(defines), [where])]
    except InputError as error:
        if "none of the" in str(error):
            return []
        raise


def expression(chance, depth):
    """Mostly without parentheses, so that precedence decides."""
    if depth == 0:
        return chance.choice(chance.choice([list(AXES), LITERALS]))
    a, b, c = (expression(chance, chance.randrange(depth)) for _ in range(3))
    forms = [f"({a})", f"{a} ? {b} : {c}", f"{chance.choice(['min', 'max'])}({a}, {b})"]
    forms += [f"{chance.choice(PREFIXES)} {a}", f"{chance.choice(PREFIXES)}({a})", f"static_cast<int>({a})"]
    return chance.choice([*forms, *(f"{a} {chance.choice(OPERATORS)} {b}" for _ in range(9))])


def compare_with_the_compiler(folder, seed, count):
    """Returns how many verdicts were compared. A division by zero traps there, and is tested apart."""
    chance, cases = random.Random(seed), []
    for _ in range(count):
        text = expression(chance, 4)
        text = chance.choice([text, f"({text}) > 0", f"(long)({text}) & 2"])
        values = chance.choice(list(itertools.product(*AXES.values())))
        defines = [f"{name}={value}" for name, value in zip(AXES, values, strict=True)]
        if len(text) > 290:
            continue
        try:
            verdicts = [bool(kept(where, *defines)) for where in (text, f"!({text})")]
        except InputError as error:
            assert re.search("chained|overflows|shifts|for fractions|does not fit", str(error))
            continue
        if any(verdicts):
            cases.append((text, defines, verdicts[0]))
    blocks = (
        f"{{ auto {'; auto '.join(defines)}; putchar(({text}) ? 49 : 48); }}" for text, defines, _ in cases
    )
    source = "\n".join([PRELUDE, "int main() {", *blocks, "}"])
    command = ["c++", "-std=c++17", "-w", "-xc++", "-", "-o", folder / "verdicts"]
    subprocess.run(command, input=source, text=True, check=True)
    printed = subprocess.run(folder / "verdicts", capture_output=True, text=True, check=True).stdout
    assert [case for case, digit in zip(cases, printed, strict=True) if case[2] != (digit == "1")] == []
    return len(cases)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_seeded_conditions_agree_with_the_compiler(tmp_path):
    assert compare_with_the_compiler(tmp_path, seed=0, count=1000) > 700


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("!A == B", ["-3 0", "0 1", "2 0"]),
        ("B == !A", ["-3 0", "0 1", "2 0"]),
        ("A % 2 == -1", ["-3 0", "-3 1"]),
        ("A / 2 == -1 && B", ["-3 1"]),
        ("A & 2 == 2", ["-3 0", "-3 1"]),
        ("B ? A > 0 : A < 0", ["-3 0", "2 1"]),
        ("A * 4 == 010 && B == 1u", ["2 1"]),
        ("A > 1u && B", ["-3 1", "2 1"]),
        ("(A && 5) + (B || 5) == 1", ["0 0", "0 1"]),
        ("B == 0 || 2 / B == A", ["-3 0", "0 0", "2 0", "2 1"]),
        ("!(2 / B == A)", ["-3 1", "0 1"]),  # dividing by zero meets nothing
        ("A < B && B > (0)", ["-3 1", "0 1"]),
        ("(A) - (B) == 1", ["2 1"]),
        ("max(A, B, 1) == 2 and not B", ["2 0"]),
        ("A * sizeof(float) == 8\n\t&& B", ["2 1"]),
        ("!" * 298 + "B", ["-3 1", "0 1", "2 1"]),
        ("(" * 149 + "B" + ")" * 149, ["-3 1", "0 1", "2 1"]),
    ],
    ids=lambda given: str(given)[:30],
)
def test_it_is_c(where, expected):
    assert kept(where, "A=-3,0,2", "B=0,1") == expected


def test_words_are_compared_by_their_spelling():
    defines = "T=float,float4", "N=1,4"
    assert kept("N == (T == float4 ? 4 : 1)", *defines) == ["float 1", "float4 4"]
    assert kept("float != T && N * sizeof(float) > (float)4", *defines) == ["float4 4"]
    for where in ("T > 1", "T == 0", "T"):
        with pytest.raises(InputError, match="float is no number"):
            kept(where, *defines)


def test_a_value_may_have_an_exponent():
    assert kept("E < 1e-4", "E=1e-5f,1e-3") == ["1e-5f"]


@pytest.mark.parametrize(
    ("where", "remedy"),
    [
        ("1 < A <= 3", "write 1 < A && A <= 3, or (1 < A) <= 3"),
        ("A == B == 1", "write A == B && B == 1"),
        ("not A == B", "write !(A == B), or !A == B"),
        ("A // 2 == 1", "write A / B"),
        ("A ** 2 > 1", "A * A"),
        ("A in (1, 2)", "A == 1 || A == 2"),
        ("A if B else 0", "TEST ? A : B"),
        ("B == True", "true and false"),
        ("A == 'x'", "without quotes"),
        ("A < 1_000", "write numbers as in C"),
        ("A * 65536 * 65536 > 0", "with A=2, 8,589,934,592 overflows C's int; put 1L * before it"),
        ("1 << A * 99", "shift by 0 to 31"),
        ("A % 1.5", "cast it with (int)"),
        ("abs(A)", "no function abs"),
        *((text, "a condition in C") for text in ("", "A, B", "1 || (A = 2)", "A) + (B", "A); int B = (1")),
        *((text, "a condition in C") for text in ("A++", "*A", "A ≤ B", "08", "A ? : B", "(A", "A B", "A;")),
    ],
)
def test_anything_else_is_refused_with_the_c_spelling(where, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        kept(where, "A=2,3", "B=0,1")


@given(
    st.lists(
        st.sampled_from([*"AB(),?:;{}.#\\é ", *LITERALS, *OPERATORS, *PREFIXES, "min", "not"]), max_size=12
    )
)
def test_any_text_gets_a_verdict_or_one_line(pieces):
    try:
        assert set(kept("".join(pieces), "A=2", "B=0,x")) <= {"2 0", "2 x"}
    except InputError as error:
        assert str(error).startswith("--where") and "\n" not in str(error)
