import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.numbers import AmbiguousNumber, Locale, base_unit, unambiguous

STYLES = [("", "."), (",", "."), (".", ","), ("\u202f", ","), ("'", "."), ("", ",")]


@given(st.lists(st.tuples(st.integers(0, 10**10), st.integers(0, 3)), min_size=1), st.sampled_from(STYLES))
def test_a_number_is_read_rightly_or_refused(numbers, style):
    values = [digits / 10**places for digits, places in numbers]
    marks = str.maketrans({",": style[0], ".": style[1]})
    cells = [
        f"{value:,.{places}f}".translate(marks) for value, (_, places) in zip(values, numbers, strict=True)
    ]
    locale = Locale((cell, False) for cell in cells)
    try:
        assert [locale.read(cell) for cell in cells] == values
    except AmbiguousNumber:
        settled = Locale((cell, False) for cell in [*cells, f"0{style[1]}5"])
        assert [settled.read(cell) for cell in cells] == values


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 999999).map(lambda n: n / 1000))
def test_what_we_write_needs_no_other_number_to_settle_it(value):
    assert Locale([]).read(unambiguous(value)) == value


@pytest.mark.parametrize("others", [[], ["25.074112"], ["0,5", "0.5"]])
def test_a_number_with_two_readings_is_refused(others):
    with pytest.raises(AmbiguousNumber, match=r"could be 1760 or 1\.76"):
        Locale((cell, False) for cell in others).read("1.760")


@pytest.mark.parametrize("cell", ["", "n/a", "-nan", "inf", "no data", "1e999", "1,2,3", "12 abc"])
def test_what_is_no_number_is_not_zero(cell):
    assert Locale([]).read(cell) is None


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("usecond", (1e3, "ns")),
        ("µs", (1e3, "ns")),
        ("second", (1e9, "ns")),
        ("Kbyte/block", (1e3, "byte/block")),
        ("Gbyte/second", (1e9, "byte/s")),
        ("cycle/nsecond", (1e9, "hz")),
        ("Mhz", (1e6, "hz")),
        ("sector/us", (1e6, "sector/s")),
        ("SM", (1, "SM")),
    ],
)
def test_units(unit, expected):
    assert base_unit(unit) == expected


@pytest.mark.parametrize(
    "name",
    [
        "k",
        "void a::b::k<(int)4, c<d>>(float *, e::f)",
        "void <unnamed>::k<(bool)1>(int)",
        "(anonymous namespace)::k(int)",
        "std::enable_if<!T7, void>::type internal::k<int>(T13)",
        "void ns::k<int, (int)128, (in…",
        "k[v1,abc](Array<long long, 1>)",
        "_ZN2ns1kILi4EEEvPf",
        "_Z1k4Tile",
    ],
)
def test_short_names(name):
    assert short_name(name) == "k"
