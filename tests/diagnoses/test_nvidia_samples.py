"""The diagnosis on the reports that come with Nsight Compute, whose causes NVIDIA documents."""

import csv
import io
from functools import cache

import pytest

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core.records import write_record
from gpt2_prof.diagnoses.slowdown import MAIN
from gpt2_prof.diagnoses.speed.bank_conflicts import BankConflicts
from gpt2_prof.diagnoses.speed.double_precision import DoublePrecision
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import diagnose
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.measure.profile.profilers import export_page, source_counters
from gpt2_prof.runs.importer import import_run
from gpt2_prof.runs.records import SourceCounters
from gpt2_prof.toolchain.discovery import find_tool

NCU = find_tool("ncu")
FOLDERS = [
    folder for home in (NCU.resolve().parents[:3] if NCU else ()) for folder in (home, *home.glob("nsight*"))
]
REPORTS = {path.stem: path for folder in FOLDERS for path in folder.glob("extras/samples/*/*.ncu-rep")}
NAMES = (
    *("transposeCoalesced", "transposeNoBankConflicts", "addConstDouble3", "addConstDouble"),
    *("sobelDouble", "sobelFloat"),
)
NCU_RULES = {Uncoalesced: "UncoalescedGlobalAccess", BankConflicts: "UncoalescedSharedAccess"}

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not REPORTS, reason="needs ncu with its samples")]


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    @cache
    def of(name):
        """Each diagnosis, with the text of the lines that it names."""
        report = REPORTS[name]
        (source,) = report.parent.glob("*.cu")
        run = import_run(tmp_path_factory.mktemp(name), {"baseline": [report]}, None, None, find_tool)
        kernels = [launch.kernel for launch in read_ncu(run.ncu_export("baseline")).launches]
        lines = source_counters(
            NCU, report, kernels, lambda path: path if path.endswith(source.name) else None
        )
        launches = [{"launch_id": number, "lines": own} for number, own in lines.items()]
        write_record(run.record("baseline", "lines"), SourceCounters(launches=launches))
        results, text = load_results(run), source.read_text().splitlines()
        ((part,),) = (profile.parts.values() for profile in results.profiles.values())
        return [
            (cause, [text[spot.place.line - 1] for spot in cause.spots]) for cause in diagnose(part, results)
        ]

    return of


@pytest.mark.parametrize(
    ("name", "cause", "code"),
    [
        ("transposeCoalesced", BankConflicts, "tile[threadIdx.x][threadIdx.y + i]"),
        ("addConstDouble3", Uncoalesced, "d_in[index]"),
        ("sobelDouble", DoublePrecision, "FLOAT_T"),
    ],
)
def test_the_documented_cause_is_the_first_fault_and_names_its_line(diagnosed, name, cause, code):
    first, lines = next((found, lines) for found, lines in diagnosed(name) if found.is_fault)
    assert type(first) is cause
    assert any(code in line for line in lines), lines


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("transposeNoBankConflicts", BankConflicts),
        ("addConstDouble", Uncoalesced),
        ("sobelFloat", DoublePrecision),
    ],
)
def test_the_cause_is_gone_from_the_repaired_kernel(diagnosed, name, cause):
    assert cause not in [type(found) for found, _ in diagnosed(name)]


@pytest.mark.parametrize("name", NAMES)
def test_a_main_fault_is_one_from_which_ncus_own_rule_expects_much(diagnosed, name):
    rows = csv.DictReader(io.StringIO(export_page(NCU, REPORTS[name], "details")))
    gains = {row["Rule Name"]: float(row["Estimated Speedup"] or 0) for row in rows if row["Rule Name"]}
    # One rule of ncu's covers both loads and stores.
    weights = {kind: sum(one.weight for one, _ in diagnosed(name) if type(one) is kind) for kind in NCU_RULES}
    ours = {kind for kind, weight in weights.items() if weight >= MAIN}
    assert ours == {cause for cause, rule in NCU_RULES.items() if gains.get(rule, 0) >= 30}


def test_a_few_doubles_are_not_the_limit_of_a_kernel_that_saturates_dram(diagnosed):
    first, *others = (cause for cause, _ in diagnosed("addConstDouble"))
    assert first.unit.name == "DRAM" and not any(cause.is_main_fault for cause in others)
