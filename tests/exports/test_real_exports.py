"""Files that the real tools wrote: other people's with their right answers, and our recorded run."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from export_samples import SECRET, summary_of

from gpt2_prof.core import InputError
from gpt2_prof.exports.compressed import uncompressed
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.nsys import kernel_launch_count, remove_environment
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.importer import import_run
from gpt2_prof.toolchain.discovery import find_tool

REPOSITORY = Path(__file__).resolve().parents[2]
SAMPLES = REPOSITORY.parent / "shared" / "exports"
RECORDED = RunFolder(REPOSITORY / "reports" / "run")
NSYS, NCU = find_tool("nsys"), find_tool("ncu")

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the sample exports")
needs_nsys = pytest.mark.skipif(not NSYS, reason="needs nsys")


def answers():
    if not SAMPLES.is_dir():
        return []
    with (SAMPLES / "MANIFEST.tsv").open(encoding="utf-8") as table:
        return [
            pytest.param(r["file"], r["expected"], id=r["file"])
            for r in csv.DictReader(table, delimiter="\t")
        ]


def nsys_stats(export, *options):
    command = [NSYS, "stats", *options, export]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@needs_samples
@pytest.mark.parametrize(("file", "expected"), answers())
def test_each_sample_gives_its_answer(file, expected, tmp_path):
    numbers = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", expected.split("; exact")[0])}
    if numbers.get("launches") == 0:
        with pytest.raises(InputError, match=r"no GPU work was captured|did not match any section"):
            summary_of(SAMPLES / file)
        return
    summary = summary_of(SAMPLES / file)
    assert summary.kind == file.split("/")[0]
    for key in numbers.keys() - {"rows"}:
        assert getattr(summary, key) == numbers[key]
    if verdict := re.match(r"verdict=(\w+)", expected):
        assert summary.verdict == {"CLEAN": "clean", "FAIL": "failed", "NOT": "incomplete"}[verdict[1]]

    run = import_run(tmp_path / "runs", {"baseline": [SAMPLES / file]}, None, None, find_tool)
    open_database(run)
    [stored] = run.results("baseline").iterdir()
    again = summary_of(stored)
    assert all(getattr(again, key) == numbers[key] for key in numbers.keys() - {"rows"})
    written = b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert b"canary-never-show" not in written + repr(summary).encode()


@needs_samples
@pytest.mark.parametrize(
    "form", ["raw_de_DE_base_units", "raw_de_DE_mixed", "raw_fr_FR", "details", "details_de_DE"]
)
def test_every_metric_of_one_report_agrees_across_pages_and_locales(form):
    reference = read_ncu(SAMPLES / "ncu" / "derived_a40_full_raw.csv")
    other = read_ncu(SAMPLES / "ncu" / f"derived_a40_full_{form}.csv")
    assert len(other.units) > 45
    assert other.units.items() <= reference.units.items()
    for ours, theirs in zip(reference.launches, other.launches, strict=True):
        for name, value in theirs.metrics.items():
            if value is None:
                assert ours.metrics[name] is None
                continue
            # A column of the raw page has one scale, at which its small values lose their digits.
            largest = max(abs(launch.metrics.get(name) or 0) for launch in reference.launches)
            assert value == pytest.approx(ours.metrics[name], rel=0.006, abs=0.006 + 1e-6 * largest), name


@pytest.mark.slow
@needs_samples
@needs_nsys
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--report cuda_gpu_kern_sum --format csv",
        "--report cuda_gpu_kern_sum --format tsv",
        "--report cuda_gpu_kern_sum --format json",
        "--report cuda_gpu_kern_gb_sum",
        "--report cuda_gpu_sum --format table",
        "--report cuda_gpu_trace",
        "--report cuda_gpu_trace,cuda_gpu_kern_sum --format csv",
    ],
)
def test_each_kernel_report_of_nsys_stats_agrees_with_the_trace(options, tmp_path):
    export = shutil.copyfile(SAMPLES / "nsys" / "v2025.3_t4_nvtx.sqlite", tmp_path / "trace.sqlite")
    (tmp_path / "stats").write_text(nsys_stats(export, *options.split()), encoding="utf-8")
    printed, traced = summary_of(tmp_path / "stats"), summary_of(export)
    assert (printed.launches, printed.total_ns) == (traced.launches, traced.total_ns)
    assert printed.kernels[:2] == traced.kernels[:2]


@pytest.mark.slow
@needs_nsys
@pytest.mark.skipif(not RECORDED.manifest_file.exists(), reason="needs the recorded run")
def test_the_recorded_runs_kernel_totals_agree_with_nsys_stats(tmp_path):
    database = open_database(RECORDED)
    for variant in RECORDED.load().variants:
        with uncompressed(RECORDED.nsys_export(variant.name)) as plain:
            export = shutil.copyfile(plain, tmp_path / f"{variant.name}.sqlite")
        text = nsys_stats(export, "--report", "nvtx_kern_sum", "--format", "json")
        theirs = {}
        for row in json.loads(text[text.index("\n[") :]):
            if shape := re.search(r"forward (\d+x\d+)", row["NVTX Range"]):
                count, ns = theirs.get((shape[1], row["Kernel Name"]), (0, 0))
                theirs[shape[1], row["Kernel Name"]] = (count + row["Kern Inst"], ns + row["Total Time (ns)"])
        query = (
            "SELECT shape, kernel_full, count(*), sum(duration_ns) FROM launches "
            "WHERE variant = ? AND kind = 'kernel' GROUP BY 1, 2"
        )
        ours = {(shape, name): (n, ns) for shape, name, n, ns in database.execute(query, [variant.name])}
        assert ours and ours == theirs


@pytest.mark.slow
@needs_nsys
def test_a_fresh_trace_loses_its_environment_and_says_why_it_is_empty(tmp_path):
    environment = os.environ | {"ODD NAME": SECRET, "TOKEN": SECRET}
    command = [
        NSYS,
        "profile",
        "-t",
        "cuda,nvtx",
        "-s",
        "none",
        "--cpuctxsw=none",
        "--export=sqlite",
        "-o",
        "p",
    ]
    subprocess.run([*command, sys.executable, "-c", ""], cwd=tmp_path, env=environment, capture_output=True)
    export = tmp_path / "p.sqlite"
    if not export.exists():
        pytest.skip("this nsys can't record here")
    assert SECRET.encode() in export.read_bytes()
    remove_environment(export)
    assert SECRET.encode() not in export.read_bytes()
    with pytest.raises(InputError, match=r"no GPU work was captured \(nsys says: .*CUDA"):
        kernel_launch_count(export)
    with pytest.raises(InputError, match=r"p\.nsys-rep: no GPU work was captured"):
        summary_of(tmp_path / "p.nsys-rep")


@pytest.fixture
def ncu_report():
    places = [NCU.resolve().parent, *NCU.parent.parent.glob("nsight-compute*")] if NCU else []
    reports = [
        report for place in places for report in place.glob("extras/samples/*/transposeCoalesced.ncu-rep")
    ]
    return reports[0] if reports else pytest.skip("needs ncu and its sample reports")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--page raw",
        "--print-summary per-kernel",
        "--print-details all",
        "--csv --print-details all",
        "--csv --print-metric-name label-name",
        "--csv --print-summary per-gpu",
        "--csv --page raw --print-summary per-kernel",
        "--csv --page raw --print-metric-instances values",
    ],
)
def test_each_form_that_ncu_prints_agrees_with_its_report(ncu_report, options, tmp_path):
    with (tmp_path / "printed").open("w") as file:
        subprocess.run([NCU, "-i", ncu_report, *options.split()], stdout=file, check=True)
    printed = summary_of(tmp_path / "printed")
    assert printed.launches == 1
    assert printed.total_ns == pytest.approx(summary_of(ncu_report).total_ns, rel=0.005)
    metrics = read_ncu(tmp_path / "printed").launches[0].metrics
    assert (metrics["launch__grid_size"], metrics["launch__block_size"]) == (256 * 256, 256)


@pytest.mark.slow
def test_a_compressed_report_is_read_whatever_its_name(ncu_report, tmp_path):
    subprocess.run([NCU, "-i", ncu_report, "-o", tmp_path / "a.ncu-repz"], capture_output=True)
    if not (tmp_path / "a.ncu-repz").exists():
        pytest.skip("this ncu writes no compressed reports")
    assert summary_of((tmp_path / "a.ncu-repz").rename(tmp_path / "renamed")) == summary_of(ncu_report)


@pytest.mark.slow
@pytest.mark.skipif(not NCU, reason="needs ncu")
def test_a_compressed_report_that_ncu_cannot_read_names_the_version(tmp_path):
    (tmp_path / "a.ncu-repz").write_bytes(b"(\xb5/\xfd" + bytes(100))
    with pytest.raises(InputError, match=r"ncu 2026\.1 or later"):
        summary_of(tmp_path / "a.ncu-repz")
