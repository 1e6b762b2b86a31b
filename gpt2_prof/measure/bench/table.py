"""Rows as tables for the terminal."""

from collections.abc import Sequence

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import TextTable
from gpt2_prof.core.work import DRAM_RATE, FP32_RATE, TF32_RATE
from gpt2_prof.ops import OPS
from gpt2_prof.runs.bench_records import MODES, BenchResults, BenchRow

CEILING_UNITS = {
    DRAM_RATE: ("DRAM", 1e9, "GB/s"),
    FP32_RATE: ("FP32", 1e12, "TFLOP/s"),
    TF32_RATE: ("TF32", 1e12, "TFLOP/s"),
}


def setting(row: BenchRow) -> str:
    """Return what sets a row apart from others of its op, variant, matmul path and shape."""
    words = [row.path if row.path in MODES else None, "packed" if row.layout == "packed" else None]
    if row.path == "auto" and row.schedule:
        words.append(f"→ {row.schedule}")
    if row.schedule != "none" and (slices := row.slices or row.slices_asked):
        asked = row.slices_asked or slices
        words.append(f"×{slices}" if slices == asked else f"×{slices} (of {asked})")
    if row.group_size:
        words.append(f"groups of {row.group_size}")
    return " ".join(word for word in words if word)


def subject(row: BenchRow) -> str:
    return " ".join(word for word in (row.variant, row.matmul_path, row.op) if word)


def row_label(row: BenchRow) -> str:
    return " ".join(word for word in (subject(row), str(row.shape), setting(row)) if word)


def rate(value: float | None, digits: int, share: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.{digits}f}" if share is None else f"{value:.{digits}f} ({share:.0%})"


def cells(row: BenchRow) -> dict[str, str]:
    named = {"shape": str(row.shape), "setting": setting(row)}
    if row.ms is None or row.peer_ms is None:
        return named | {"ms": "refused" if row.refused else "FAILED"}
    ratio = row.peer_ms / row.ms
    is_split = row.blocks_per_sm is not None
    return named | {
        "ms": f"{row.ms:.4f}",
        "peer ms": f"{row.peer_ms:.4f}",
        "ratio": f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}",
        "spread": f"{row.spread or 0:.0%}",
        "TFLOP/s": rate(row.tflops, 1, row.compute_share),
        "GB/s": rate(row.gb_per_s, 0, row.dram_share),
        "peer's DRAM": f"{row.dram_share / ratio:.0%}" if is_split and row.dram_share else "",
        "blocks/SM": f"{row.blocks_per_sm:.2f}" if is_split else "",
    }


def table(rows: Sequence[BenchRow]) -> TextTable:
    """Return the header and the cells, without the columns that no row fills."""
    filled = [cells(row) for row in rows]
    header = [title for title in max(filled, key=len) if any(row.get(title) for row in filled)]
    return header, [[row.get(title, "") for title in header] for row in filled]


def heading(row: BenchRow) -> str:
    """Return what the rows of one table share, which so needs no column."""
    peer = f", against {row.peer}" if row.peer else ""
    clock = ", by the host's clock with a warm L2, since it has streams of its own"
    return subject(row) + peer + (clock if row.clock == "wall" and row.op in OPS else "")


def ceilings_text(results: BenchResults) -> str:
    return ", ".join(
        f"{name} {results.ceilings[key] / unit:.0f} {symbol}"
        for key, (name, unit, symbol) in CEILING_UNITS.items()
        if key in results.ceilings
    )


def caption(results: BenchResults) -> str:
    shares = (
        f" Percentages are of its measured ceilings: {ceilings_text(results)}." if results.ceilings else ""
    )
    return f"{results.gpu}. The ratio is the peer's time over ours, so above 1 is faster.{shares}"


def problems(rows: Sequence[BenchRow]) -> list[str]:
    """Return one line for each cause of failure, however many rows it cost."""
    causes = grouped((row for row in rows if row.problem), lambda row: (row.variant, row.problem))
    return [
        f"{row_label(hit[0])}{f' and {len(hit) - 1} more' if len(hit) > 1 else ''}: {problem}"
        for (_, problem), hit in causes.items()
    ]
