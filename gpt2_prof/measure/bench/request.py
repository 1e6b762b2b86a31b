"""What `gpt2prof bench` is asked for, checked before anything is built."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.core import InputError
from gpt2_prof.core.shapes import Size, parse_size
from gpt2_prof.ops import OPS
from gpt2_prof.runs.bench_records import MODES, SPLIT_MODES
from gpt2_prof.workloads import BENCH_PHASES

BENCH_OPS = (*OPS, *BENCH_PHASES)
GROUP_SIZES = ("16", "32", "64", "128", "K")

MAX_SLICES = 4096


def items(options: Sequence[str]) -> list[str]:
    """Return the distinct values of an option that may be repeated, each time with a list."""
    return list(dict.fromkeys(item.strip() for option in options for item in option.split(",")))


def parse_choices(options: Sequence[str], known: Sequence[str], noun: str) -> tuple[str, ...]:
    spelled = {name.lower(): name for name in known}
    if unknown := [item for item in items(options) if item.lower() not in spelled]:
        raise InputError(f"{unknown[0]!r} is not {noun}; choose from {', '.join(known)}")
    return tuple(dict.fromkeys(spelled[item.lower()] for item in items(options)))


def parse_slices(options: Sequence[str]) -> tuple[int, ...]:
    """Read counts and inclusive ranges, such as `2,4`, `1-8` and `8:64:8`."""
    counts: set[int] = set()
    for item in items(options):
        match = re.fullmatch(r"([0-9]{1,9})(?:(?:-|:|\.\.)([0-9]{1,9})(?::([0-9]{1,9}))?)?", item)
        if not match:
            raise InputError(
                f"{item!r} is not a number of slices; write 2,4,8 or 1-16, or 8:64:8 with a step"
            )
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if not 1 <= first <= last <= MAX_SLICES or step < 1:
            raise InputError(f"slices {item} are out of range; count upwards, within 1..{MAX_SLICES}")
        counts.update(range(first, last + 1, step))
    return tuple(sorted(counts))


@dataclass(frozen=True)
class BenchRequest:
    """What is left empty takes its default when the rows are planned."""

    variants: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    shapes: tuple[Size, ...] = ()
    modes: tuple[str, ...] = ()
    slices: tuple[int, ...] = ()
    group_sizes: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls,
        variants: Sequence[str] = (),
        ops: Sequence[str] = (),
        shapes: Sequence[str] = (),
        modes: Sequence[str] = (),
        slices: Sequence[str] = (),
        group_sizes: Sequence[str] = (),
    ) -> "BenchRequest":
        request = cls(
            tuple(variants),
            parse_choices(ops, BENCH_OPS, "an op"),
            tuple(dict.fromkeys(map(parse_size, items(shapes)))),
            parse_choices(modes, MODES, "a split-K mode"),
            parse_slices(slices),
            parse_choices(group_sizes, GROUP_SIZES, "a group size"),
        )
        if request.slices and request.modes and not set(request.modes) & set(SPLIT_MODES):
            raise InputError("modes auto and none take no slices; add parallel, serial or stream-k")
        return request

    @property
    def schedules(self) -> list[tuple[str, int]]:
        """Each split-K mode with each count of slices; 0 has the kernel choose it."""
        modes = self.modes or (("auto", *SPLIT_MODES) if self.slices else ("auto",))
        counts = self.slices or (0,)
        return [(mode, count) for mode in modes for count in (counts if mode in SPLIT_MODES else (0,))]
