"""A small copy of a run for sharing, with the same measurements and nothing about the host."""

import getpass
import json
import re
import shutil
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpt2_prof.core import InputError
from gpt2_prof.core.files import decode, replacing, write_atomically
from gpt2_prof.core.records import write_record
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.nsys import METADATA, open_export
from gpt2_prof.exports.nsys_copy import copy_events
from gpt2_prof.exports.sanitizer import split_runs
from gpt2_prof.exports.text import read_lines
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import EXTRA_STEPS, SANITIZERS, Manifest
from gpt2_prof.runs.records import SourceTexts
from gpt2_prof.runs.sources import read_source_texts

# From the root to the last slash. A space counts as part of a folder's name only if a slash soon follows.
PATH = re.compile(
    r"(?:(?<![\w.)\]/…~%])|(?<=-[IL])|(?<=-isystem))~?"
    r"(?:/[^\s/:,'\"`()]+(?: [^\s/:,;'\"`()=-][^\s/:,'\"`()=]*(?=/))?)+"
)
SOURCE_FOLDER = re.compile(r".*/((?:kernels\w*|utils)/.*\.\w+)")
HOME = re.compile(r"/(?:home|u|Users)/([\w.-]+)")
UUID = re.compile(r"(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
ACCOUNT = re.compile(r"(?<=--account[ =])\S+|[\w-]+-delta-[gc]pu")
PROSE_IN_CODE = re.compile(r'(?<=//).*|(?<=/\*)(?s:.*?)(?=\*/)|"(?:\\.|[^"\\\n])*"')
HOST_FRAME = re.compile(r"=+ (?:Saved host backtrace|Host Frame|in /)")
# Fields that rows are joined by or that the program reads. They are kept even if a user has the same name.
KEY_FIELDS = {
    *("name", "against", "op", "ops", "optional_ops", "site", "workload", "phase", "shape", "shapes"),
    *(
        "rule",
        "level",
        "state",
        "peer",
        "mode",
        "origin",
        "precision",
        "topic",
        "file",
        "crashes_at",
        "changed",
        "subject",
        "uncallable_ops",
    ),
}


@dataclass(frozen=True)
class Scrubber:
    names: frozenset[str]  # of hosts and users

    def text(self, text: str) -> str:
        text = ACCOUNT.sub("…", UUID.sub("…", PATH.sub(_without_folders, text)))
        for name in sorted(self.names, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "…", text)
        return text

    def source(self, text: str) -> str:
        """Only inside comments and strings, so that the code and its line numbers stay as they are."""
        return PROSE_IN_CODE.sub(lambda match: self.text(match[0]), text)

    def json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: item if key in KEY_FIELDS and not isinstance(item, dict) else self.json(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _without_folders(path: re.Match[str]) -> str:
    """A file's name says where a finding is. A folder's name may be the user's."""
    if source := SOURCE_FOLDER.fullmatch(path[0]):
        return source[1]
    name = path[0].rpartition("/")[2]
    is_file = re.search(r"\.(?:cuh?|h|hpp|cpp|so|bin|py|json|log|out|csv|sqlite)\b", name)
    return f"…/{name}" if is_file else "…"


def _private_names(run: RunFolder, manifest: Manifest) -> frozenset[str]:
    """Those of this machine, and those that the run shows of the machine that measured."""
    names = {socket.gethostname(), *HOME.findall(manifest.model_dump_json())}
    with suppress(OSError, KeyError):
        names.add(getpass.getuser())
    for variant in manifest.variants:
        with suppress(OSError, InputError), open_export(run.nsys_export(variant.name)) as export:
            rows = (row for table in (*METADATA, "TARGET_INFO_SYSTEM_ENV") for row in export.records(table))
            private = ("Hostname", "EXPORT_HOST", "EXPORT_USER")
            names |= {str(row.get("value")) for row in rows if row.get("name") in private}
    names |= {name.partition(".")[0] for name in names}
    return frozenset(name for name in names - {"root"} if len(name) > 2 and not name.isdecimal())


def pack_run(run: RunFolder, out: Path) -> RunFolder:
    manifest = run.load()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} already exists; give --out a new or empty folder")
    scrubber = Scrubber(_private_names(run, manifest))
    with replacing(out.resolve()) as folder:
        partial = RunFolder(folder)
        for variant in manifest.variants:
            partial.results(variant.name).mkdir(parents=True)
            _pack_verdicts(run, partial, variant.name, scrubber)
            if variant.state("nsys") == "passed":
                _pack_nsys(run, partial, variant.name, scrubber)
            if variant.state("ncu") == "passed":
                export = read_ncu(run.ncu_export(variant.name))
                write_atomically(partial.ncu_export(variant.name), export.as_csv(scrubber.text))
        _pack_json(run.peers, partial.peers, scrubber)
        if texts := read_source_texts(run, manifest).by_hash:
            scrubbed = {digest: scrubber.source(text) for digest, text in texts.items()}
            write_record(partial.source_texts, SourceTexts(by_hash=scrubbed))
        manifest.stacks = []
        manifest.settings.checkpoint, manifest.settings.tool_paths = "", {}
        partial.save(Manifest.model_validate(scrubber.json(manifest.model_dump(mode="json"))))
    return RunFolder(out.resolve())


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


def _pack_nsys(run: RunFolder, packed: RunFolder, variant: str, scrubber: Scrubber) -> None:
    if run.nsys_stats(variant).exists():
        shutil.copyfile(run.nsys_stats(variant), packed.nsys_stats(variant))
        return
    with open_export(run.nsys_export(variant)) as export:
        copy_events(export, packed.nsys_export(variant), scrubber.text)
