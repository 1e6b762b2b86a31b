"""A small copy of a run for sharing, with the same measurements and nothing about the host."""

import csv
import getpass
import json
import re
import socket
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.containers import digest_of
from gpt2_prof.core.files import decode, replacing, write_atomically
from gpt2_prof.core.records import write_record
from gpt2_prof.core.writes import writing
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.nsys import METADATA, RANGES, STRINGS, open_export
from gpt2_prof.exports.nsys_copy import copy_events
from gpt2_prof.exports.sanitizer import split_runs
from gpt2_prof.exports.text import csv_text, read_lines
from gpt2_prof.ops import OPS
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import EXTRA_STEPS, SANITIZERS, Manifest
from gpt2_prof.runs.records import SourceTexts
from gpt2_prof.runs.scrubbing import HOME, Scrubber, names_in
from gpt2_prof.runs.sources import read_source_texts
from gpt2_prof.runs.sweeps import Sweep, sweeps_of
from gpt2_prof.workloads import WORKLOADS

HOST_FRAME = re.compile(r"=+ +(?:Saved host backtrace|Host Frame|in (?:/|[A-Za-z]:[\\/]))")
PUBLIC_WEIGHTS = re.compile(
    r"|random|checkpoint-[0-9a-f]{4}|(?:openai-community/|distilbert/)?(?:distil)?gpt2"
    r"(?:-medium|-large|-xl|_\d+M)?(?:\.bin)?"
)
# A user or host of such a name gives nothing away, and a run can't be read without these words.
COMMON_WORDS = {"root", "gpt2", "kernels", "utils", "call", "warmup", "prefill", "decode", *OPS, *WORKLOADS}
SEARCHED_BYTES = 1 << 20  # of each log, for names


def _private_names(run: RunFolder, manifest: Manifest, sources: Iterable[str]) -> frozenset[str]:
    """Return the user and host names of this machine, and of the one that measured."""
    names = {socket.gethostname(), *(name for text in sources for name in HOME.findall(text))}
    with suppress(OSError, KeyError, ImportError):
        names.add(getpass.getuser())
    logs = (*run.path.glob("variants/*/*.log"), *run.path.glob("variants/*/*.out"), *run.slurm.glob("*"))
    for path in (run.manifest_file, *logs):
        with suppress(OSError), path.open("rb") as file:
            names.update(names_in(decode(file.read(SEARCHED_BYTES))))
    for variant in manifest.variants:
        with suppress(OSError, InputError), open_export(run.nsys_export(variant.name)) as export:
            rows = (row for table in (*METADATA, "TARGET_INFO_SYSTEM_ENV") for row in export.records(table))
            private = ("Hostname", "EXPORT_HOST", "EXPORT_USER")
            names |= {str(row.get("value")) for row in rows if row.get("name") in private}
    names |= {name.partition(".")[0] for name in names}
    names -= {*COMMON_WORDS, *(variant.name for variant in manifest.variants)}
    return frozenset(name for name in names if len(name) > 2 and re.search(r"[^\d.]", name))


def packed_name(weights: str) -> str:
    """Return the weights' public name, or else a made-up one by which `compare` tells two apart."""
    return weights if PUBLIC_WEIGHTS.fullmatch(weights) else f"checkpoint-{digest_of(weights)[:4]}"


def _forget_the_machine(manifest: Manifest) -> set[str]:
    """Take the paths and private weights out of the manifest, and return their names to hide elsewhere."""
    settings, weights = manifest.settings, manifest.settings.weights
    hidden = {weights, Path(settings.checkpoint).name}
    manifest.stacks, settings.checkpoint, settings.tool_paths = [], "", {}
    for trial in (trial for variant in manifest.variants for trial in variant.trials):
        trial.patch = trial.logs = ""  # a patch quotes the team's comments, so it is left behind
    settings.weights = packed_name(weights)
    if settings.weights != weights:
        typed = r"""(?<=--weights[ =])(?:'[^']*'|"[^"]*"|\S)+"""
        manifest.command = re.sub(typed, settings.weights, manifest.command)
    return {name for name in hidden if not (PUBLIC_WEIGHTS.fullmatch(name) or name.isalpha())}


def pack_run(run: RunFolder, out: Path) -> RunFolder:
    manifest = run.load()
    if manifest.kind != "whole":
        raise InputError(f"{run.path.name} is not a whole run; pack one, which takes the sweeps along")
    if not manifest.variants:
        raise InputError(f"{run.path.name} has no variants; pack another run")
    target = out.resolve()
    _require_free(out, target)
    texts = read_source_texts(run, manifest).by_hash
    scrubber = Scrubber(_private_names(run, manifest, texts.values()) | _forget_the_machine(manifest))
    with replacing(target) as folder:
        partial = RunFolder(folder)
        for variant in manifest.variants:
            partial.results(variant.name).mkdir(parents=True)
            _pack_verdicts(run, partial, variant.name, scrubber)
            if variant.state("nsys") == "passed":
                _pack_nsys(run, partial, variant.name, scrubber)
            if variant.state("ncu") == "passed":
                _pack_ncu(run, partial, variant.name, scrubber)
        _pack_json(run.peers, partial.peers, scrubber)
        _pack_json(run.bench, partial.bench, scrubber)
        for number, sweep in enumerate(sweeps_of(run)[0]):
            scrubbed_sweep = Sweep.model_validate(scrubber.json(sweep.model_dump(mode="json")))
            write_record(partial.packed_sweeps / f"{number}.json", scrubbed_sweep)
        if texts:
            scrubbed = {digest: scrubber.source(text) for digest, text in texts.items()}
            write_record(partial.source_texts, SourceTexts(by_hash=scrubbed))
        partial.save(Manifest.model_validate(scrubber.json(manifest.model_dump(mode="json"))))
        _claim(out, target, partial)
    return RunFolder(target)


def _require_free(out: Path, target: Path) -> None:
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{out} already exists; give --out a new or empty folder")


def _claim(out: Path, target: Path, partial: RunFolder) -> None:
    """Claim the target against another pack. No folder can be renamed onto a full one, so only one wins."""
    _require_free(out, target)
    with writing(target):
        target.mkdir(exist_ok=True)
        try:
            (partial.path / "variants").rename(target / "variants")
        except OSError:
            _require_free(out, target)
            raise


def _pack_verdicts(run: RunFolder, packed: RunFolder, variant: str, scrubber: Scrubber) -> None:
    for step in ("rules", "verify", "timing", "lines", *EXTRA_STEPS):
        _pack_json(run.record(variant, step), packed.record(variant, step), scrubber)
    for tool in SANITIZERS:
        if (log := run.sanitizer_log(variant, tool)).exists():
            lines = (line for lines in split_runs(read_lines(log)) for line in lines)
            text = "".join(f"{scrubber.text(line)}\n" for line in lines if not HOST_FRAME.match(line))
            write_atomically(packed.sanitizer_log(variant, tool), text)


def _pack_json(source: Path, target: Path, scrubber: Scrubber) -> None:
    if source.exists():
        try:
            record = json.loads(decode(source.read_bytes()))
        except ValueError as error:
            raise InputError(f"{source} is damaged ({error}); copy the run again") from error
        write_atomically(target, json.dumps(scrubber.json(record), indent=1, ensure_ascii=False) + "\n")


def _pack_ncu(run: RunFolder, packed: RunFolder, variant: str, scrubber: Scrubber) -> None:
    export, kernel, text = read_ncu(run.ncu_export(variant)), cache(scrubber.kernel), cache(scrubber.text)
    launches = [
        replace(launch, kernel=kernel(launch.kernel), ranges=tuple(map(text, launch.ranges)))
        for launch in export.launches
    ]
    write_atomically(packed.ncu_export(variant), replace(export, launches=launches).as_csv())


def _pack_nsys(run: RunFolder, packed: RunFolder, variant: str, scrubber: Scrubber) -> None:
    if run.nsys_stats(variant).exists():
        rows, kernel = csv.reader(read_lines(run.nsys_stats(variant))), cache(scrubber.kernel)
        write_atomically(packed.nsys_stats(variant), csv_text(map(kernel, row) for row in rows))
        return
    target = packed.nsys_export(variant)
    with open_export(run.nsys_export(variant)) as export, writing(target):
        copy_events(export, target)
        with closing(sqlite3.connect(target, isolation_level=None)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            if STRINGS in export.tables:
                _rewrite(copy, STRINGS, "value", "1", scrubber.kernel)
            if RANGES in export.tables:
                _rewrite(copy, RANGES, "text", "1", scrubber.text)
            if "textId" in export.columns(RANGES):
                _rewrite(copy, STRINGS, "value", f"id IN (SELECT textId FROM {RANGES})", scrubber.text)
            copy.execute("VACUUM")  # or the old text would stay in the file's free space


def _rewrite(
    copy: sqlite3.Connection, table: str, column: str, where: str, how: Callable[[str], str]
) -> None:
    copy.create_function("clean", 1, cache(lambda data: how(data.decode(errors="replace"))))
    change = f"UPDATE {table} SET {column} = clean(CAST({column} AS BLOB))"
    copy.execute(f"{change} WHERE {column} != '' AND {where}")
