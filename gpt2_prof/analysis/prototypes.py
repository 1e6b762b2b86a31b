"""Measured prototypes of proposals: rows of `gpt2prof bench --json`, quoted only for their own GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from gpt2_prof.core import InputError, Peer
from gpt2_prof.core.files import bundled
from gpt2_prof.core.records import Record, read_record
from gpt2_prof.core.timing import LEAST_MS, MOST_MS
from gpt2_prof.core.units import duration, number, percent, times
from gpt2_prof.core.words import pretty_shape
from gpt2_prof.runs.bench_records import BenchRow
from gpt2_prof.runs.folder import RunFolder

MAX_BENCH_BYTES = 16 << 20
GROUP_SIZE = 128  # the usual one for int4 weights; its speed and its accuracy are quoted together
CUBLAS_PEERS = {
    Peer.CUBLAS_FP16: "cuBLAS in FP16",
    Peer.CUBLAS_TF32: "the equivalent cuBLAS calls in TF32",
    Peer.CUBLAS_FP32: "cuBLAS in FP32",
}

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
        """Return the op's worst measured case, so that a flattering one is never quoted."""
        usual = (row for row in self.rows if row.op == op and row.group_size in (None, GROUP_SIZE))
        timed = (row for row in usual if row.ms and row.peer_ms)
        return min(timed, key=lambda row: (row.peer_ms or 0) / (row.ms or 1), default=None)

    def speed_of(self, op: str | None) -> str | None:
        """Return a sentence on a prototype's measured speed."""
        row = self.least_favourable(op)
        if not (row and row.ms and row.peer_ms and row.peer):
            return None
        groups = f" in groups of {GROUP_SIZE}" if row.group_size else ""
        return (
            f"On this GPU model, gpt2prof's verified prototype (`{row.op}`) takes {duration(row.ms)} for a "
            f"{pretty_shape(row.shape)} product{groups}, {times(row.peer_ms / row.ms)} the speed of "
            f"{CUBLAS_PEERS.get(row.peer, row.peer)}."
        )

    def accuracy_of(self, op: str | None) -> str | None:
        """Return a sentence on what a prototype does to the model's predictions, if it changes them."""
        study = self.int4 if op == "matmul-int4" else None
        group = next((g for g in study.groups if g.group_size == str(GROUP_SIZE)), None) if study else None
        if not (study and group):
            return None
        return (
            f"On GPT-2's real weights, rounded to nearest in groups of {GROUP_SIZE}, gpt2prof's study "
            f"finds {percent(group.top1_agreement)} of {study.predictions:,} top predictions unchanged, "
            f"and perplexity {number(group.perplexity)} instead of {number(study.fp32_perplexity)}."
        )


def _read(path: Path, kind: type[Record]) -> Record | None:
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_BENCH_BYTES:
        raise InputError(f"{path} is over 16 MB, so it is no benchmark result; remove it")
    return read_record(path, kind, "make it again, or remove it")


def load_prototypes(run: RunFolder, gpu_name: str | None) -> Prototypes:
    """Load the prototypes. For each op, the run folder's own bench.json comes before the recorded one."""
    rows: list[BenchRow] = []
    for path in (run.bench, bundled() / "reports" / "bench.json"):
        if (bench := _read(path, BenchFile)) and bench.gpu == gpu_name:
            known = {row.op for row in rows}
            rows += [row for row in bench.rows if row.verified and row.op not in known]
    return Prototypes(rows, _read(bundled() / "reports" / "int4_accuracy.json", Int4Accuracy))
