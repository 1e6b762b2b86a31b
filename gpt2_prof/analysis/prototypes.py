"""Measured prototypes of proposals: rows of `gpt2prof bench --json`, quoted only for their own GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gpt2_prof.analysis.words import counted, duration, number, percent, pretty_shape, times
from gpt2_prof.errors import InputError
from gpt2_prof.paths import bundled
from gpt2_prof.runs.folder import RunFolder

MAX_BYTES = 16 << 20
PEERS = {
    "cublas-fp16": "cuBLAS in FP16",
    "cublas-tf32": "the cuBLAS TF32 route",
    "cublas-fp32": "cuBLAS in FP32",
}

Record = TypeVar("Record", bound=BaseModel)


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

    def __str__(self) -> str:
        sized = sorted((g for g in self.groups if g.group_size.isdigit()), key=lambda g: int(g.group_size))
        fine, coarse = sized[0], sized[-1]
        return (
            f"In gpt2prof's study of GPT-2's real weights ({self.predictions:,} tokens, rounding to "
            f"nearest), groups of {fine.group_size} keep {percent(fine.top1_agreement)} of the top "
            f"predictions and groups of {coarse.group_size} keep {percent(coarse.top1_agreement)}; "
            f"perplexity goes from {number(self.fp32_perplexity)} to {number(fine.perplexity)} and "
            f"{number(coarse.perplexity)}."
        )


@dataclass(frozen=True)
class Prototypes:
    rows: Sequence[BenchRow] = ()  # verified, and from the run's GPU
    int4_cost: str | None = None

    def quote(self, op: str | None) -> str | None:
        """The whole range over the measured cases, so that none is picked for flattering."""
        timed = [
            (row.peer_ms / row.ms, row.ms, row)
            for row in self.rows
            if row.op == op and row.ms and row.peer_ms
        ]
        if not timed:
            return None
        timed = sorted((case for case in timed if case[2].peer == timed[0][2].peer), key=lambda case: case[0])
        (least, _, _), (most, ms, row) = timed[0], timed[-1]
        peer = PEERS.get(row.peer or "", row.peer)
        groups = f" in groups of {row.group_size:,}" if row.group_size else ""
        text = (
            f"gpt2prof's verified prototype (`{op}` in `gpt2prof bench`) takes {duration(ms)} for "
            f"{pretty_shape(row.shape)}{groups} on this kind of GPU, at {times(most)} the speed of {peer}"
        )
        return text + (
            f"; the worst of its {counted(len(timed), 'case')} is {times(least)}." if len(timed) > 1 else "."
        )


def _read(path: Path, kind: type[Record]) -> Record | None:
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 16 MB, so it is no benchmark result; remove it")
    try:
        return kind.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise InputError(
            f"{path} can't be read ({error.errors()[0]['msg']}); make it again, or remove it"
        ) from error


def load_prototypes(run: RunFolder, gpu_name: str | None) -> Prototypes:
    """For each op, the run folder's own bench.json comes before the recorded one."""
    rows: list[BenchRow] = []
    for folder in (run.path, bundled() / "reports"):
        if (bench := _read(folder / "bench.json", Bench)) and bench.gpu == gpu_name:
            known = {row.op for row in rows}
            rows += [row for row in bench.rows if row.verified and row.op not in known]
    accuracy = _read(bundled() / "reports" / "int4_accuracy.json", Int4Accuracy)
    return Prototypes(rows, str(accuracy) if accuracy else None)
