"""Our metrics on each chip, by the real ncu's own lists, and the ncu step with a script in ncu's place."""

import pytest
from test_pipeline import execute, run, single, use_script, verified  # noqa: F401

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core.metrics import (
    ASYNC_COPIES,
    COMPUTED,
    DRAM_READS,
    DRAM_WRITES,
    SUBSTITUTES,
    TENSOR_PIPE,
    metric_names,
    with_our_names,
)
from gpt2_prof.measure.profile.profilers import CHIPS, listed_metrics, metrics_to_collect
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.toolchain.discovery import find_tool

NCU = find_tool("ncu")
CONSTANT_STALL = "smsp__average_warps_issue_stalled_imc_miss_per_issue_active.ratio"
DRAM_BUSY = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"
DRAM = {DRAM_READS, DRAM_WRITES}


def wanted(arch):
    return list(dict.fromkeys([*metric_names(arch), *(n for t in TECHNIQUES.values() for n in t.counters)]))


@pytest.mark.slow
@pytest.mark.skipif(not NCU, reason="needs ncu")
@pytest.mark.parametrize(
    ("arch", "lacking", "replaced"),
    [
        ("sm_75", {ASYNC_COPIES}, set()),
        ("sm_80", set(), set()),
        ("sm_86", set(), set()),
        ("sm_87", {DRAM_BUSY, *DRAM}, set()),
        ("sm_89", set(), {TENSOR_PIPE}),
        ("sm_90a", set(), set()),
        ("sm_100a", {CONSTANT_STALL}, set()),
        ("sm_103", {CONSTANT_STALL}, set()),
        ("sm_110", {CONSTANT_STALL, DRAM_BUSY, *DRAM}, set()),
        ("sm_120", {CONSTANT_STALL}, DRAM),
        ("sm_121", {CONSTANT_STALL, DRAM_BUSY, *DRAM}, set()),
    ],
)
def test_each_chip_is_asked_for_just_what_it_has(arch, lacking, replaced):
    asked = metrics_to_collect(NCU, arch)
    assert asked == [SUBSTITUTES[n] if n in replaced else n for n in wanted(arch) if n not in lacking]
    listed = listed_metrics(NCU, (CHIPS | {"sm_86": "ga102", "sm_90": "gh100"})[arch.removesuffix("a")])
    assert {name.partition(".")[0] for name in asked if not name.startswith(COMPUTED)} <= listed


@pytest.mark.parametrize("body", ["echo '==ERROR== Unknown chip'; exit 1", "true", "echo dram__bytes"])
@pytest.mark.parametrize("arch", ["sm_120", "sm_130"])
def test_without_an_answer_all_metrics_are_asked_for(tmp_path, body, arch):
    (ncu := tmp_path / "ncu").write_text(f"#!/bin/sh\n{body}\n")
    ncu.chmod(0o755)
    assert metrics_to_collect(ncu, arch) == wanted(arch)


def test_substitutes_are_read_as_ours_and_beat_the_deprecated_metric():
    values = {SUBSTITUTES[DRAM_READS]: 5, SUBSTITUTES[DRAM_WRITES]: 2, SUBSTITUTES[TENSOR_PIPE]: 80}
    counters = Counters("k", with_our_names(values | {TENSOR_PIPE: 40}))
    assert (counters.dram_bytes, counters.tensor_busy) == (7, 0.8)


RAW_PAGE = """"ID","Kernel Name","gpu__time_duration.sum"
"","","ns"
"0","k(int)","5"
"""


@pytest.mark.parametrize("written", ["ncu.ncu-rep", "ncu.ncu-repz", "ncu.ncu-rep.ncu-repz"])
@pytest.mark.usefixtures("single")
def test_the_report_is_found_under_any_suffix_and_an_old_one_is_not(run, written):  # noqa: F811
    (run.results("baseline")).mkdir(parents=True, exist_ok=True)
    (run.results("baseline") / "ncu.ncu-rep").write_text("left by an earlier try")
    body = f"""[ "$1" = -i ] && exec cat "$2"
echo -n '{RAW_PAGE}' > {written}
while [ "$1" != ncu.ncu-rep ]; do shift; done
"${{@:2}}"
"""
    use_script(run, "ncu", body)
    step = execute(run, ["verify", "ncu"], verify=verified).variants[0].steps["ncu"]
    assert (step.state, run.ncu_export("baseline").read_text()) == ("passed", RAW_PAGE)
