"""The measured tables of docs/reference/benchmarks.md, from reports/. To write them there, in a checkout:

python scripts/bench_tables.py
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from gpt2_prof.core import Dims, Shape, Size
from gpt2_prof.core.files import bundled, write_atomically
from gpt2_prof.measure.bench.plan import LONG_K, sizes_of
from gpt2_prof.measure.bench.table import ceilings_text
from gpt2_prof.ops.matmul_int4 import FEW_ROWS
from gpt2_prof.runs.bench_records import BenchResults, BenchRow

SHAPES = SMALL, LARGE = Shape(4, 64), Shape(4, 1024)
TEN_SHAPES = [size for shape in SHAPES for size in sizes_of("matmul", [shape])]
PATHS = ("portable", "hopper")
# Variant, path, op, shape, peer and bound.
MILESTONE_3_TARGETS = (
    ("req_4", None, "attention", LARGE, "torch-tf32", 4.0),
    ("req_5", None, "local-attention", LARGE, "torch-fp32", 4.0),
    ("req_6", None, "decode-attention", Shape(32, 1024), "copy", 0.8),
    ("fastest", "hopper", "forward", SMALL, "torch-fp16", 1.4),
    ("fastest", "hopper", "forward", LARGE, "torch-fp16", 1.1),
    ("fastest", "portable", "forward", SMALL, "torch-tf32", 1.4),
    ("fastest", "portable", "forward", LARGE, "torch-tf32", 1.8),
    ("fastest", "hopper", "decode", Shape(1, 256), "torch-fp16", 4.0),
    ("fastest", "hopper", "decode", Shape(32, 256), "torch-fp16", 2.5),
    ("fastest", "portable", "decode", Shape(1, 256), "torch-fp16", 3.0),
)


@dataclass(frozen=True)
class Target:
    what: str
    against: str
    bound: float
    ratios: Sequence[float]  # empty unless every row that it needs is verified
    by_mean: bool = False  # else each ratio must reach the bound
    lowest_bound: float = 0.0

    @property
    def met(self) -> bool:
        figure = geometric_mean(self.ratios) if self.by_mean else min(self.ratios)
        return figure >= self.bound and min(self.ratios) >= self.lowest_bound

    @property
    def cells(self) -> list[str]:
        goal = f"≥ {self.bound:.2f}" + (f", none under {self.lowest_bound:.2f}" if self.lowest_bound else "")
        if not self.ratios:
            return [self.what, self.against, goal, "not measured", "**no**"]
        low, high = (f"{ratio:.3f}" for ratio in (min(self.ratios), max(self.ratios)))
        figure = low if len(self.ratios) == 1 else f"{low} to {high}"
        if self.by_mean:
            figure = f"{geometric_mean(self.ratios):.3f} ({figure})"
        return [self.what, self.against, goal, figure, "yes" if self.met else "**no**"]


def rows_of(
    results: BenchResults, variant: str, op: str, shapes: Sequence[Size], **fields: str | None
) -> list[BenchRow]:
    """The rows of every shape, or none at all: a mean over what happened to pass would flatter."""
    wanted = {"variant": variant, "op": op, **fields}.items()
    matching = [row for row in results.rows if all(getattr(row, key) == value for key, value in wanted)]
    by_shape = [[row for row in matching if row.shape == shape] for shape in shapes]
    found = [row for rows in by_shape for row in rows]
    return found if all(by_shape) and all(row.verified for row in found) else []


def versus(what: str, peer: str, bound: float, rows: Sequence[BenchRow], lowest_bound: float = 0.0) -> Target:
    ratios = [row.peer_ms / row.ms for row in rows if row.peer == peer and row.peer_ms and row.ms]
    return Target(what, f"`{peer}`", bound, ratios, len(ratios) == len(TEN_SHAPES), lowest_bound)


def relative(ours: Sequence[BenchRow], others: Sequence[BenchRow]) -> list[float]:
    """Their time over ours, shape by shape."""
    theirs = {row.shape: row.ms for row in others}
    return [ms / row.ms for row in ours if row.ms and (ms := theirs.get(row.shape))]


def targets(results: BenchResults) -> list[Target]:
    find = partial(rows_of, results)
    best = "hopper" if any(row.matmul_path == "hopper" for row in results.rows) else "portable"

    def stack(shape: Shape, path: str, layout: str = "aligned") -> list[BenchRow]:
        return find("req_1+req_3", "forward", [shape], path=path, layout=layout)

    def auto(shapes: Sequence[Size], path: str) -> list[BenchRow]:
        return find("op_10", "matmul", shapes, path="auto", engine=path)

    def unsplit(shapes: Sequence[Size], path: str) -> list[BenchRow]:
        return find("req_1", "matmul", shapes, path=path)

    found = [
        versus("req_0, ten shapes", "cublas-fp32", 1.0, find("req_0", "matmul", TEN_SHAPES), 0.85),
        versus("req_1 portable, ten shapes", "cublas-tf32", 0.75, unsplit(TEN_SHAPES, "portable")),
        versus("req_1 hopper, ten shapes", "cublas-tf32", 0.95, unsplit(TEN_SHAPES, "hopper")),
        versus("req_2, ten shapes", "cublas-tf32", 0.97, find("req_2", "matmul", TEN_SHAPES)),
    ]
    for op in ("layernorm", "softmax"):
        found.append(versus(f"req_3 {op}, {LARGE}", "copy", 0.7, find("req_3", op, [LARGE])))
    for shape in SHAPES:
        rows = find("req_0+req_3", "forward", [shape])
        found.append(versus(f"req_0+req_3 forward, {shape}", "torch-fp32", 1.05, rows))
    for shape, peer, bound in ((SMALL, "torch-tf32", 1.0), (LARGE, "torch-compile", 1.25)):
        found.append(versus(f"req_1+req_3 {best} forward, {shape}", peer, bound, stack(shape, best)))
    for shape in SHAPES:
        ratios = relative(stack(shape, "portable", "packed"), stack(shape, "portable"))
        found.append(Target(f"req_1+req_3 portable forward, packed, {shape}", "aligned", 1 / 1.25, ratios))
    for variant, own_path, op, shape, peer, bound in MILESTONE_3_TARGETS:
        what = " ".join(filter(None, (variant, own_path, f"{op}, {shape}")))
        found.append(versus(what, peer, bound, find(variant, op, [shape], path=own_path)))
    for dims in (FEW_ROWS, LONG_K):
        found.append(versus(f"op_10 auto, {dims}", "cublas-tf32", 0.9, auto([dims], best)))
    found.append(
        Target(
            f"op_10 auto, {LONG_K}",
            f"req_1 {best}",
            2,
            relative(auto([LONG_K], best), unsplit([LONG_K], best)),
        )
    )
    for path in PATHS:
        # Mode none is req_1's matmul, timed in turns with auto; see `across_processes`.
        none = find("op_10", "matmul", TEN_SHAPES, path="none", engine=path)
        ratios = relative(auto(TEN_SHAPES, path), none)
        found.append(Target(f"op_10 auto, {path}, each of ten shapes", "mode `none`", 1 / 1.03, ratios))
    for op, dims, note, peer, bound in (
        ("matmul-int4", FEW_ROWS, "each group size", "cublas-fp16", 1.5),
        ("matmul-shared-output", Dims(256, 768, 768), "12 heads", "cublas-tf32", 1.5),
        ("matmul-gather", Dims(4, 50304, 768), "last tokens", "cublas-tf32", 1.0),
    ):
        found.append(versus(f"`{op}`, {dims}, {note}", peer, bound, find("prototypes", op, [dims])))
    return found


def across_processes(results: BenchResults) -> str:
    """The last comparison of op_10 again, for a reader who makes it from req_1's own rows."""
    ratios = [
        ratio
        for path in PATHS
        for ratio in relative(
            rows_of(results, "op_10", "matmul", TEN_SHAPES, path="auto", engine=path),
            rows_of(results, "req_1", "matmul", TEN_SHAPES, path=path),
        )
    ]
    if not ratios:
        return ""
    return (
        "\nAgainst req_1's own rows, which another process timed, op_10's `auto` is "
        f"{min(ratios):.3f} to {max(ratios):.3f} on the ten shapes.\n"
    )


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def targets_section(results: BenchResults) -> str:
    versions = results.versions
    return (
        f"Measured on one {results.gpu} (nvcc {versions['nvcc']}, PyTorch {versions['torch']}), "
        f"whose ceilings were {ceilings_text(results)}.\n\n"
        + markdown(
            ("What", "Against", "Target", "Measured", "Met"), [target.cells for target in targets(results)]
        )
        + across_processes(results)
    )


def accuracy_section(path: Path) -> str:
    study = json.loads(path.read_text())
    rows = [["FP32", "32", "100%", "0", f"{study['fp32_perplexity']:.2f}"]] + [
        [
            group["group_size"],
            f"{group['bits_per_weight']:.2f}",
            f"{group['top1_agreement']:.1%}",
            f"{group['kl_nats']:.3f}",
            f"{group['perplexity']:.2f}",
        ]
        for group in study["groups"]
    ]
    return (
        f"`{study['weights']}`, {study['predictions']} predictions on the text of {study['text']}, "
        f"in windows of {study['context']} tokens.\n\n"
        + markdown(
            ("Group size", "Bits per weight", "Same top token", "KL from FP32, nats", "Perplexity"), rows
        )
    )


def page(root: Path) -> str:
    """docs/reference/benchmarks.md, with what stands between each pair of markers made afresh."""
    sections = {
        "bench.json": targets_section(
            BenchResults.model_validate_json((root / "reports/bench.json").read_text())
        ),
        "int4_accuracy.json": accuracy_section(root / "reports/int4_accuracy.json"),
    }
    return re.sub(
        r"(<!-- from reports/(\S+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{sections[match[2]]}\n{match[3]}",
        (root / "docs/reference/benchmarks.md").read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    write_atomically(bundled() / "docs/reference/benchmarks.md", page(bundled()))
