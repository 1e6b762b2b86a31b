"""A warp's addresses against C's own arithmetic, and against ncu's counts."""

import pytest
from design_kernels import MATMUL, TILED, design
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.design_addresses import checked_accesses
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.source.arithmetic import Evaluator
from gpt2_prof.source.extents import parsed_expression

PROBE = """
__device__ int twice(int n) { if (n %% 3 == 0) return n; return 2 * n; }
__global__ void product(float* out, const float* inp, int K) {
    int X = threadIdx.x, Y = threadIdx.y, index = 0;
    if (%s) index = %s; else for (int n = 0; n < X %% 4; n++) index += twice(Y);
    if (%s) return;
    out[0] = inp[index];
}
"""
OPERATORS = ("+", "-", "*", "&", "|", "^", "<", "==", "&&", "||")
leaves = st.sampled_from(("X", "Y", "K")) | st.integers(0, 40).map(str)
expressions = st.recursive(
    leaves,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(("/", "%", ">>")), st.integers(1, 9))
        | st.builds("({} ? {} : {})".format, inner, inner, inner)
        | st.builds("({}({}))".format, st.sampled_from("-~!"), inner)
    ),
    max_leaves=6,
)


def in_c(expression, x, y):
    written = expression.replace("X", str(x)).replace("Y", str(y)).replace("K", "768")
    number = Evaluator().value(parsed_expression(written))
    assume(not number.fault)
    return number.value


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(expressions, expressions, expressions, st.sampled_from((1, 4, 8, 12, 32, 64)))
def test_each_lane_loads_what_c_would(test, index, leaving, width):
    launch = f"product<<<1, dim3({width}, {192 // width})>>>(out, inp, C);"
    expected = []
    for lane in range(32):
        y, x = divmod(lane, width)
        own = in_c(index, x, y) if in_c(test, x, y) else x % 4 * (2 * y if y % 3 else y)
        expected += [] if in_c(leaving, x, y) else [4 * own]
    found = design(PROBE % (test, index, leaving) + MATMUL % launch)
    assert found.launched_at
    assert [at for access in found.accesses if not access.is_store for at in access.addresses] == expected


def costs(counters=None):
    checked = checked_accesses(design(TILED), counters)
    return {(one.access.array, one.access.is_store): (one.cost, one.ideal) for one in checked}


def test_sectors_and_conflicts():
    assert costs() == {
        ("a", False): (4, 4),
        ("b", False): (4, 4),
        ("left", True): (1, 1),
        ("right", True): (16, 1),  # sixteen rows of one column, and sixteen of the next
        ("left", False): (2, 1),
        ("right", False): (2, 1),
    }


@pytest.mark.parametrize(
    ("sectors", "wavefronts", "kept"),
    [(4, 16, {"b", "right"}), (5, 8, {"b"}), (8, 16, {"right"}), (32, 1, set())],
)
def test_only_what_ncu_confirms_is_kept(sectors, wavefronts, kept):
    place = design(TILED).tiles[1].filled_at
    line = LineCounters(
        file=place.file,
        line=place.line,
        load_requests=100,
        load_sectors=100 * sectors,
        ideal_wavefronts=100,
        wavefronts=100 * wavefronts,
    )
    assert {array for array, _ in costs(Counters("product", {}, [line]))} == kept
