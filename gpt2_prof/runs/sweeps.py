"""A sweep's record, and where a report finds it."""

from enum import StrEnum
from operator import attrgetter
from pathlib import Path
from typing import Self

from pydantic import BaseModel, model_validator

from gpt2_prof.core import Caveat, InputError, Precision, Timing
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.occupancy import KernelResources
from gpt2_prof.core.records import StoredShape, read_record
from gpt2_prof.core.timing import LEAST_MS, MOST_MS
from gpt2_prof.runs.folder import SWEEPS, RunFolder
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.migration.timings import upgrade_sweep

MOST_IN_REPORT = 3


class Fate(StrEnum):
    PENDING = "pending"
    UNCOMPILABLE = "does not compile"
    UNLAUNCHABLE = "does not launch"
    CRASHES = "crashes"
    HANGS = "hangs"
    WRONG = "wrong"
    UNSAFE = "fails a sanitizer"
    TIMED = "timed"


class Parameter(BaseModel):
    name: str
    values: list[str]
    places: list[str]  # the definitions that are set, as file:line; none if it is given with -D


class Configuration(BaseModel):
    values: dict[str, str]  # empty for sources as written whose values could not be read
    as_written: bool = False
    fate: Fate = Fate.PENDING
    reason: str = ""
    precision: Precision = "fp32"
    kernel: KernelResources | None = None  # of those that the sweep changes, the one with the most registers
    first: Timing | None = None
    again: Timing | None = None  # only the leaders, and the sources as written, are timed again
    checks: dict[str, Step] = {}  # a winner's whole verification, and its sanitizers

    @model_validator(mode="after")
    def _only_the_verified_have_times(self) -> Self:
        timings = [timing for timing in (self.first, self.again) if timing]
        if not all(LEAST_MS <= timing.ms <= MOST_MS and 0 <= timing.spread < MOST_MS for timing in timings):
            raise ValueError("a time is impossible")
        if (self.fate is Fate.TIMED) != bool(self.first) or (self.again and not self.first):
            raise ValueError("a configuration's times contradict its verdict")
        return self

    @property
    def label(self) -> str:
        return " ".join(map("=".join, self.values.items())) or "as written"

    @property
    def timing(self) -> Timing | None:
        return self.again or self.first

    @property
    def is_alive(self) -> bool:
        """Whether it has not been dropped."""
        return self.fate in (Fate.PENDING, Fate.TIMED)


class Sweep(BaseModel):
    variant: str
    source_hash: str
    request: str  # a hash of all that was asked for, by which it is resumed
    command: str = ""
    created: str
    arch: str
    gpu: str = ""
    shape: StoredShape
    ops: list[str]  # what is timed; with none, the whole pass
    by_host: bool = False  # the wall clock times it, and not the GPU's events
    parameters: list[Parameter]
    constraints: list[str] = []
    configurations: list[Configuration]
    remarks: list[str] = []
    finished: bool = False

    @property
    def timed(self) -> list[Configuration]:
        return [config for config in self.configurations if config.fate is Fate.TIMED]


def _read(path: Path) -> Sweep:
    return read_record(path, Sweep, "sweep again with --fresh", upgrade_sweep)


def read_sweep(run: RunFolder) -> Sweep:
    return _read(run.sweep)


def build_record(run: RunFolder, number: int) -> Path:
    """Return the file with a configuration's VariantRecord, whose name is that number."""
    return run.library(str(number)).with_name("record.json")


def lost_libraries(run: RunFolder, sweep: Sweep) -> bool:
    needed = (number for number, config in enumerate(sweep.configurations) if config.is_alive)
    return not all(run.library(str(n)).is_file() and build_record(run, n).is_file() for n in needed)


def sweeps_of(*runs: RunFolder) -> tuple[list[Sweep], list[Caveat]]:
    """Return the finished sweeps packed with the runs or beside them, and a caveat for each damaged one.

    Of several sweeps of one variant, op and shape, only the latest counts.
    """
    found, caveats = [], []
    packed = [path for run in runs for path in run.packed_sweeps.glob("*.json")]
    for path in {*packed, *(path for run in runs for path in run.path.parent.glob(f"{SWEEPS}/*/sweep.json"))}:
        try:
            found.append(_read(path))
        except (InputError, OSError):
            caveats.append(Caveat(f"A sweep is left out, since {path.parent.name}/{path.name} is damaged"))
    finished = [sweep for sweep in sorted(found, key=attrgetter("created"), reverse=True) if sweep.finished]
    by_subject = grouped(finished, lambda sweep: (sweep.variant, *sweep.ops, sweep.shape))
    latest = [alike[0] for alike in by_subject.values()]
    return latest[:MOST_IN_REPORT][::-1], sorted(caveats, key=attrgetter("text"))
