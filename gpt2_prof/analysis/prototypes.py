"""Measured prototypes of proposals: rows of `gpt2prof bench --json`, quoted only for their own GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from gpt2_prof.analysis.words import duration, number, percent, pretty_shape, times
from gpt2_prof.core.errors import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.core.records import Record, read_record
from gpt2_prof.runs.folder import RunFolder

MAX_BYTES = 16 << 20
GROUP_SIZE = 128  # the usual one for int4 weights; its speed and its accuracy are quoted together
PEERS = {
    "cublas-fp16": "cuBLAS in FP16",
    "cublas-tf32": "the equivalent cuBLAS calls in TF32",
    "cublas-fp32": "cuBLAS in FP32",
}


class BenchRow(BaseModel):
    op: str
    shape: str
    ms: float | None = None
    peer: str | None = None
    peer_ms: float | None = None
    verified: bool | None = None
    group_size: int | None = None


class Bench(BaseModel):
    gpu: str
    rows: list[BenchRow]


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

    def cost(self, op: str | None) -> str | None:
        study = self.int4 if op == "matmul-int4" else None
        group = next((g for g in study.groups if g.group_size == str(GROUP_SIZE)), None) if study else None
        if not (study and group):
            return None
        return (
            f"On GPT-2's real weights, rounded to nearest in groups of {GROUP_SIZE}, gpt2prof's study "
            f"finds {percent(group.top1_agreement)} of {study.predictions:,} top predictions unchanged, "
            f"and perplexity {number(group.perplexity)} instead of {number(study.fp32_perplexity)}."
        )

    def quote(self, op: str | None) -> str | None:
        """The least favourable of the measured cases, so that none is picked for flattering."""
        rows = (row for row in self.rows if row.op == op and row.group_size in (None, GROUP_SIZE))
        timed = [(row.peer_ms / row.ms, row.ms, row) for row in rows if row.ms and row.peer_ms]
        if not timed:
            return None
        ratio, ms, row = min(timed, key=lambda case: case[0])
        groups = f" in groups of {GROUP_SIZE}" if row.group_size else ""
        return (
            f"On this GPU model, gpt2prof's verified prototype (`{op}`) takes {duration(ms)} for a "
            f"{pretty_shape(row.shape)} product{groups}, {times(ratio)} the speed of "
            f"{PEERS.get(row.peer or '', row.peer)}."
        )


def _read(path: Path, kind: type[Record]) -> Record | None:
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 16 MB, so it is no benchmark result; remove it")
    return read_record(path, kind, "make it again, or remove it")


def load_prototypes(run: RunFolder, gpu_name: str | None) -> Prototypes:
    """For each op, the run folder's own bench.json comes before the recorded one."""
    rows: list[BenchRow] = []
    for folder in (run.path, bundled() / "reports"):
        if (bench := _read(folder / "bench.json", Bench)) and bench.gpu == gpu_name:
            known = {row.op for row in rows}
            rows += [row for row in bench.rows if row.verified and row.op not in known]
    return Prototypes(rows, _read(bundled() / "reports" / "int4_accuracy.json", Int4Accuracy))
