"""Measured prototypes of proposals: rows of `gpt2prof bench --json`, quoted only for their own GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.core.records import Record, read_record
from gpt2_prof.core.timing import LEAST_MS, MOST_MS
from gpt2_prof.runs.bench_records import BenchRow
from gpt2_prof.runs.folder import RunFolder

MAX_BENCH_BYTES = 16 << 20
GROUP_SIZE = 128  # the usual one for int4 weights; its speed and its accuracy are quoted together


Time = Annotated[float, Field(ge=LEAST_MS, le=MOST_MS)]


class TimedRow(BenchRow, frozen=True):
    ms: Time | None = None
    peer_ms: Time | None = None


class BenchFile(BaseModel):
    """As much of BenchResults as a report needs."""

    gpu: str
    rows: list[TimedRow]


class GroupAccuracy(BaseModel):
    group_size: str
    top1_agreement: float
    perplexity: float


class Int4Accuracy(BaseModel):
    """Measured on the CPU, so it holds for every GPU."""

    predictions: int
    fp32_perplexity: float
    groups: list[GroupAccuracy]


@dataclass(frozen=True)
class Prototypes:
    rows: Sequence[BenchRow] = ()  # verified, and from the run's GPU
    int4: Int4Accuracy | None = None

    def least_favourable(self, op: str | None) -> BenchRow | None:
        """Quoting the worst of the measured cases rules out picking a flattering one."""
        rows = (r for r in self.rows if r.op == op and r.group_size in (None, GROUP_SIZE))
        timed = (row for row in rows if row.ms and row.peer_ms)
        return min(timed, key=lambda row: (row.peer_ms or 0) / (row.ms or 1), default=None)


def _read(path: Path, kind: type[Record]) -> Record | None:
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_BENCH_BYTES:
        raise InputError(f"{path} is over 16 MB, so it is no benchmark result; remove it")
    return read_record(path, kind, "make it again, or remove it")


def load_prototypes(run: RunFolder, gpu_name: str | None) -> Prototypes:
    """For each op, the run folder's own bench.json comes before the recorded one."""
    rows: list[BenchRow] = []
    for path in (run.bench, bundled() / "reports" / "bench.json"):
        if (bench := _read(path, BenchFile)) and bench.gpu == gpu_name:
            known = {row.op for row in rows}
            rows += [row for row in bench.rows if row.verified and row.op not in known]
    return Prototypes(rows, _read(bundled() / "reports" / "int4_accuracy.json", Int4Accuracy))
