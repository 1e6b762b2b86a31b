"""The one class that knows where things lie in a run folder."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled, decode, read_limited, write_atomically
from gpt2_prof.core.records import write_record
from gpt2_prof.core.writes import writing
from gpt2_prof.exports.compressed import XZ
from gpt2_prof.runs.checks import Check, Verification
from gpt2_prof.runs.manifest import FORMAT, Manifest
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.migration.manifest import migrated

MAX_MANIFEST_BYTES = 16 << 20
FIRST_ATTEMPT = "first_attempt"  # the example with planted flaws
# These are kept in folders of their own among the runs, so that none is taken for the latest whole run.
OP_RUNS, SWEEPS = "ops", "sweeps"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _created(manifest: Path) -> str:
    """Return when a run was made. A damaged manifest goes by its file's date, so it can be the latest."""
    with suppress(OSError), manifest.open("rb") as file:
        if match := re.search(rb'"created":\s*"([ -~]*?)"', file.read(4096)):
            return match[1].decode()
    return datetime.fromtimestamp(manifest.lstat().st_mtime, UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class _InFolder:
    """An attribute of RunFolder that gives the path of one of its files or folders."""

    name: str

    def __get__(self, run: "RunFolder", owner: type) -> Path:
        return run.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path

    manifest_file = _InFolder("manifest.json")
    database = _InFolder("results.db")
    peers = _InFolder("peers.json")
    bench = _InFolder("bench.json")  # a user may put `bench --json`'s output here, for the report to quote
    sweep = _InFolder("sweep.json")
    packed_sweeps = _InFolder(SWEEPS)  # where `pack` puts the sweeps that lay beside the run
    source_texts = _InFolder("sources.json")
    slurm = _InFolder("slurm")  # the job scripts, their output and their ids
    patches = _InFolder("patches")  # of the repairs that were kept
    trials = _InFolder("trials")  # the runs of edited copies
    repair_recipe = _InFolder("build/.repairs.json")
    ceilings_library = _InFolder("build/ceilings.so")  # its kernels measure the GPU's ceilings
    # The sources from which stacks are built. No variant's name begins with a dot.
    kept_workspace = _InFolder("build/.workspace")
    stack_recipe = _InFolder("build/.workspace/recipe.json")

    @classmethod
    def create(cls, runs_dir: Path) -> "RunFolder":
        """Make a new, empty folder, named after the time."""
        for folder in (runs_dir.parent, runs_dir) if runs_dir.name in (OP_RUNS, SWEEPS) else (runs_dir,):
            if not folder.exists():
                write_atomically(folder / ".gitignore", "*\n")
        stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
        names = (f"{stamp}-{attempt}" if attempt else stamp for attempt in count())
        while True:
            with writing(runs_dir), suppress(FileExistsError):
                (path := runs_dir / next(names)).mkdir()
                return cls(path.resolve())

    @classmethod
    def all(cls, runs_dir: Path) -> list["RunFolder"]:
        """Return the runs in a folder, newest first, whatever they have been renamed to."""
        manifests = sorted((_created(path), path) for path in runs_dir.glob("*/manifest.json"))
        return [cls(path.parent.resolve()) for _, path in reversed(manifests)]

    @classmethod
    def of_every_kind(cls, runs_dir: Path) -> list["RunFolder"]:
        return [run for kind in ("", OP_RUNS, SWEEPS) for run in cls.all(runs_dir / kind)]

    @classmethod
    def find(cls, name: str | Path | None, runs_dir: Path) -> "RunFolder":
        """Return the run at a path, or of that name in `runs_dir`; without a name, the latest."""
        if name is None:
            if runs := cls.all(runs_dir):
                return runs[0]
            if cls.of_every_kind(runs_dir):
                raise InputError(
                    f"{runs_dir} holds only sweeps or runs with --op; "
                    "make a whole one with `gpt2prof run` or `gpt2prof submit`"
                )
            raise InputError(
                f"there is no run in {runs_dir}; make one with `gpt2prof run` or `gpt2prof submit`"
            )
        for path in (Path(name), *(runs_dir / kind / name for kind in ("", OP_RUNS, SWEEPS))):
            if (path / "manifest.json").is_file():
                return cls(path.resolve())
        raise InputError(f"{name} is not a run folder (it has no manifest.json); runs are kept in {runs_dir}")

    @classmethod
    def example(cls, name: str | None = None, final: bool = False) -> "RunFolder":
        """Return a recorded run that ships with the tool. Its folder may be read-only."""
        if name not in (None, FIRST_ATTEMPT):
            raise InputError(
                f"--example is a run of its own; give either it or RUN, or --example {FIRST_ATTEMPT}"
            )
        return cls((bundled() / "reports" / (name or "") / ("final_run" if final else "run")).resolve())

    @classmethod
    def examples(cls) -> dict["RunFolder", str | None]:
        """Return each run that `example` can give, with the name that it takes."""
        return {cls.example(name, final): name for name in (None, FIRST_ATTEMPT) for final in (False, True)}

    @property
    def is_shipped(self) -> bool:
        """Whether this is one of the recordings that come with the tool, and not a copy of one."""
        return self.path.resolve().is_relative_to(bundled() / "reports")

    def load(self) -> Manifest:
        path = self.manifest_file
        try:
            too_large = "is over 16 MB, so it is no manifest; name another run"
            fields = json.loads(decode(read_limited(path, MAX_MANIFEST_BYTES, too_large)))
            if fields["format"] > FORMAT:
                raise InputError(f"{self.path} has the newer format {fields['format']}; upgrade gpt2prof")
            return Manifest.model_validate(migrated(fields))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{path} can't be read ({reason}); copy the run again, or repeat it") from error

    def save(self, manifest: Manifest) -> None:
        write_record(self.manifest_file, manifest)

    def library(self, variant: str) -> Path:
        return self.path / "build" / variant / "model.so"

    def sources(self, variant: str) -> Path:
        return self.path / "build" / variant / "sources"

    def results(self, variant: str) -> Path:
        return self.path / "variants" / variant

    def verification(self, variant: str) -> Verification:
        """Return a variant's verification, which is empty if its record has been lost."""
        record = self.record(variant, "verify")
        return read_stored(record, Verification) if record.is_file() else Verification(checks=[])

    def checks(self, variant: str) -> list[Check]:
        return self.verification(variant).checks

    def record(self, variant: str, step: str) -> Path:
        """Return the JSON file of `rules`, `verify`, `timing`, `ops`, `lines`, `window` or `perplexity`."""
        return self.results(variant) / f"{step}.json"

    def sanitizer_log(self, variant: str, tool: str) -> Path:
        return self.results(variant) / f"{tool}.log"

    def output(self, variant: str, step: str) -> Path:
        """Return the file with what the step's processes printed."""
        return self.results(variant) / f"{step}.out"

    def nsys_export(self, variant: str) -> Path:
        return self._export(variant, "nsys.sqlite")

    def nsys_stats(self, variant: str) -> Path:
        """Return the file that replaces nsys.sqlite in an import of `nsys stats` output."""
        return self._export(variant, "nsys-stats.csv")

    def ncu_export(self, variant: str) -> Path:
        return self._export(variant, "ncu.csv")

    def _export(self, variant: str, name: str) -> Path:
        """Return a profiler's export: NAME.xz if only that is there, or else NAME."""
        plain, compressed = self.results(variant) / name, self.results(variant) / (name + XZ)
        return compressed if compressed.is_file() and not plain.exists() else plain
