"""The recordings hold more metrics than a run collects. Nothing that we print may depend on the rest."""

import csv
import lzma
import shutil
from pathlib import Path

import pytest
from report_snapshot import lines_of

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.core.metrics import metric_names
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.diagnoses.time_lost import diagnose
from gpt2_prof.report.advice import advice_text
from gpt2_prof.report.document import compose
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.workspace.assignment import BUNDLED, Assignment, with_bundled_titles
from gpt2_prof.workspace.config import read_toml

REPOSITORY = Path(__file__).resolve().parents[2]
COLLECTED = {*metric_names("sm_90"), *(name for each in TECHNIQUES.values() for name in each.counters)}


def keep_only_collected(export):
    with lzma.open(export, "rt", encoding="utf-8", newline="") as page:
        rows = list(csv.reader(page))
    kept = [
        at
        for at, title in enumerate(rows[0])
        if title in COLLECTED or "__" not in title or title.startswith("device__attribute")
    ]
    export.unlink()
    with export.with_suffix("").open("w", encoding="utf-8", newline="") as page:
        csv.writer(page, quoting=csv.QUOTE_ALL).writerows([row[at] for at in kept] for row in rows)


def printed(run, results, milestone):
    assignment = with_bundled_titles(Assignment.model_validate(read_toml(BUNDLED)))
    prototypes = load_prototypes(run, results.gpu_name)
    yield from lines_of(compose(results, assignment, Notes(), prototypes, None, milestone))
    yield from advice_text(advise(results, assignment)).splitlines()
    for part in results.all_parts:
        yield from (f"{cause.statement} {cause.weight}" for cause in diagnose(part, results))


@pytest.mark.parametrize(
    ("path", "milestone"),
    [
        ("tests/diagnoses/recorded/speed", 2),
        pytest.param("reports/run", 2, marks=pytest.mark.slow),
        pytest.param("reports/final_run", 3, marks=pytest.mark.slow),
        pytest.param("reports/first_attempt/run", 2, marks=pytest.mark.slow),
        pytest.param("reports/first_attempt/final_run", 3, marks=pytest.mark.slow),
    ],
)
def test_a_recording_reads_the_same_with_only_the_collected_metrics(tmp_path, path, milestone):
    run = RunFolder(shutil.copytree(REPOSITORY / path, tmp_path / "run"))
    whole = load_results(run)
    for export in list(run.path.glob("variants/*/ncu.csv.xz")):
        keep_only_collected(export)
    lean = load_results(run)
    assert {part.counters.sm_busy for part in lean.all_parts if part.counters} == {None}
    assert list(printed(run, lean, milestone)) == list(printed(run, whole, milestone))
