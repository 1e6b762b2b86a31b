"""Files that Windows saved in its code page, where µ and the no-break space are not UTF-8."""

import pytest

from gpt2_prof.exports.files import open_file
from gpt2_prof.exports.summary import summarise

NSYS_TRACE = "Start (µs),Duration (µs),GrdX,BlkX,Name\n10.5,2.5,4,256,gelu_kernel\n"
NCU_DETAILS = (
    "ID\xa0,Kernel Name\xa0,Metric Name\xa0,Metric Unit\xa0,Metric Value\xa0\n"
    "0\xa0,gelu_kernel\xa0,Duration\xa0,µs\xa0,2.5\xa0\n"
)


@pytest.mark.parametrize("text", [NSYS_TRACE, NCU_DETAILS], ids=["nsys", "ncu"])
def test_microseconds_stay_microseconds(tmp_path, text):
    (tmp_path / "saved.csv").write_text(text, encoding="cp1252")
    with open_file(tmp_path / "saved.csv", lambda _: None) as contents:
        assert [(k.name, k.total_ns) for k in summarise(contents).kernels] == [("gelu_kernel", 2500)]
