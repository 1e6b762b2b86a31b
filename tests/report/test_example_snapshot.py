import pytest
from report_snapshot import SNAPSHOTS, example_blocks, lines_of

from gpt2_prof.report.sections.narrator import Example


@pytest.mark.parametrize(
    "example",
    [pytest.param(key, marks=[pytest.mark.slow] * (key != (Example.OWN_KERNELS, 2))) for key in SNAPSHOTS],
)
def test_the_examples_text_and_tables_match_their_snapshot(example):
    expected = SNAPSHOTS[example].read_text(encoding="utf-8").splitlines()
    assert list(lines_of(example_blocks(*example))) == expected
