"""Files that were once misread, where a checkout has them beside it."""

import json
from pathlib import Path

import pytest
from export_samples import summary_of

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import InputError
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.exports.ncu_source import parse_source_page
from gpt2_prof.runs.importer import import_run
from gpt2_prof.toolchain.discovery import find_tool

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases"

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="needs the sample cases")


def results_of(name, folder):
    return load_results(import_run(folder, {"baseline": [CASES / name]}, None, None, find_tool))


@pytest.mark.parametrize(
    ("name", "launches", "ns"),
    [
        ("text_wrapped_kernel_line.txt", 3, 60_000),
        ("text_one_run.txt", 2, 30_000),
        ("srun_label_ncu.out", 2, 30_000),
        ("srun_label_nsys.out", 3, 4_000),
        ("stats_total_row.csv", 1197, 2_750_900_067),
    ],
)
def test_launches_and_time(name, launches, ns, tmp_path):
    summary = summary_of(CASES / name)
    assert (summary.launches, summary.total_ns) == (launches, ns)
    assert results_of(name, tmp_path).profiles


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("text_two_runs.txt", "2 runs"),
        ("progress_log_harmless_warning.out", r"no launches: the results are in \S+counters\.ncu-rep;"),
        ("no_kernels_unrelated_diagnostics.sqlite", "no GPU work was captured;"),
        ("ncu_source_page.csv", "source page"),
    ],
)
def test_refusals(name, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        results_of(name, tmp_path)


def test_invocations(tmp_path):
    (profile,) = results_of("text_summary_invocations.txt", tmp_path).profiles.values()
    assert (profile.ms, profile.costliest().ms) == (50, 49)


def test_a_profile_with_a_verdict(gpt2prof):
    done = gpt2prof("inspect", CASES / "job_profile_and_failed_memcheck.out", "--json")
    fields = json.loads(done.stdout)
    assert [fields[key] for key in ("launches", "total_ns", "verdict", "errors")] == [3, 4000, "failed", 1]
    assert done.returncode == 1


def test_missing_load_sectors(tmp_path):
    results = results_of("ncu_no_load_sectors.csv", tmp_path)
    for profile in results.profiles.values():
        cause = limiter_of(profile.costliest(), results)
        assert (type(cause), cause.access) == (Uncoalesced, None)


def test_the_source_page_gives_counters_by_line():
    launches = parse_source_page((CASES / "ncu_source_page.csv").read_text(encoding="utf-8"))
    assert any(line.instructions and line.line for line in launches[0].by_line(str))
