"""ncu's source page (`--page source --csv --print-source cuda,sass`), as counters for each line of a launch.

The page has a block for each function and file, and no launch ids. An inlined instruction is listed under
the line that holds it and again under each line that calls it, so the lines' own totals overlap.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.opcodes import STORE, counts_by_kind

# The metric of each count, and its column's title if it was collected as part of a section.
COLUMNS = {
    "samples": ("smsp__pcsamp_sample_count", "# Samples"),
    "barrier_samples": ("smsp__pcsamp_warps_issue_stalled_barrier", "stall_barrier"),
    "instructions": ("inst_executed", "Instructions Executed"),
    "lanes": ("thread_inst_executed_true", "Predicated-On Thread Instructions Executed"),
    "sectors": ("memory_l2_theoretical_sectors_global", "L2 Theoretical Sectors Global"),
    "ideal_sectors": ("memory_l2_theoretical_sectors_global_ideal", "L2 Theoretical Sectors Global Ideal"),
    "wavefronts": ("memory_l1_wavefronts_shared", "L1 Wavefronts Shared"),
    "ideal_wavefronts": ("memory_l1_wavefronts_shared_ideal", "L1 Wavefronts Shared Ideal"),
}
LINE_METRICS = [metric for metric, _ in COLUMNS.values()]
OPCODE = re.compile(r"\s*(?:@\S+\s+)?(\S*)")


class LineCounters(BaseModel):
    """The counters of one source line in one launch. Instructions are counted by the warp."""

    file: str | None = None  # None for all code outside the team's files
    line: int | None = None
    samples: int = 0  # of a warp that waits to issue the line, or issues it
    instructions: int = 0
    load_requests: int = 0
    load_sectors: int = 0
    ideal_load_sectors: int = 0
    store_requests: int = 0
    store_sectors: int = 0
    ideal_store_sectors: int = 0
    wavefronts: int = 0  # in shared memory
    ideal_wavefronts: int = 0
    local_instructions: int = 0
    fp64_instructions: int = 0
    # Runs of format 2 have none of the rest.
    barrier_samples: int = 0  # those of `samples` in which the warp waits at a barrier just before the line
    lanes: int = 0  # that take part in the instructions, summed
    flops: int = 0
    math_instructions: int = 0  # those that do the FLOPs
    tensor_instructions: int = 0
    barriers: int = 0
    atomic_lanes: int = 0
    shared_loads: int = 0
    shared_stores: int = 0
    shared_load_lanes: int = 0
    shared_store_lanes: int = 0


@dataclass
class SourceLaunch:
    function: str
    files: set[str] = field(default_factory=set)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by an instruction's address
    places: dict[str, set[Place]] = field(default_factory=lambda: defaultdict(set))  # likewise

    def _own_places(self, is_own: Callable[[Place], bool]) -> dict[str, Place]:
        """Return, by each instruction's address, the narrowest of the team's lines that it belongs to."""
        sizes = Counter(place for places in self.places.values() for place in places)
        found: dict[str, Place] = {}
        callers: dict[Place, set[Place]] = defaultdict(set)
        for address, places in self.places.items():
            if own := list(filter(is_own, places)):
                found[address] = min(own, key=lambda place: (sizes[place], place))
                for place in places:
                    callers[place].add(found[address])
        # Unrolling a loop can lose an instruction's caller. It is certain if that header line has only one.
        for address in self.places.keys() - found.keys():
            if sole := [callers[place] for place in sorted(self.places[address]) if len(callers[place]) == 1]:
                (found[address],) = sole[0]
        return found

    def by_line(self, own_name: Callable[[str], str | None]) -> list[LineCounters]:
        """Add up the counters by line, each instruction once. `own_name` names a path that is the team's."""
        names = {file: own_name(file) for file in self.files}
        places = self._own_places(lambda place: bool(names[place.file]))
        totals: dict[tuple[str | None, int | None], Counter[str]] = defaultdict(Counter)
        for address, counts in self.counts.items():
            place = places.get(address)
            totals[(names[place.file], place.line) if place else (None, None)].update(counts)
        lines = (LineCounters(file=file, line=line, **total) for (file, line), total in totals.items())
        return [line for line in lines if line.instructions or line.samples]


def _counts(sass: str, cells: Mapping[str, str]) -> dict[str, int]:
    """Return one instruction's counters. A block has no column for a counter that its kernel never uses."""
    texts = {count: cells.get(title) or cells.get(metric, "") for count, (metric, title) in COLUMNS.items()}
    counts = {count: int(text) if text.isdecimal() else 0 for count, text in texts.items()}
    opcode = match[1] if (match := OPCODE.match(sass)) else ""
    access, executed = "store" if STORE.match(opcode) else "load", counts["instructions"]
    sectors, ideal = counts.pop("sectors"), counts.pop("ideal_sectors")
    traffic = {
        f"{access}_requests": executed if sectors else 0,
        f"{access}_sectors": sectors,
        f"ideal_{access}_sectors": ideal,
    }
    # A fragment's load has a generic opcode, so only its wavefronts show that it is of shared memory.
    shared = {f"shared_{access}s": executed, f"shared_{access}_lanes": counts["lanes"]}
    by_kind = counts_by_kind(opcode, executed, counts["lanes"])
    return counts | traffic | by_kind | (shared if counts["wavefronts"] else {})


def parse_source_page(text: str) -> list[SourceLaunch]:
    """Return the page's launches. A function's next launch begins where one of its files comes again."""
    launches: list[SourceLaunch] = []
    latest: dict[str, SourceLaunch] = {}
    file, number, launch, header = "", 0, None, []
    for line in text.split("\n"):
        if match := re.match(r'"(\d{1,9})",', line):  # ncu leaves the quotes of source text unescaped
            number = int(match[1])
            continue
        match next(csv.reader([line.replace("\r", "")[:100_000]])) if line.startswith('"') else []:
            case ["File Path", path]:
                file, launch = path, None
            case ["Function Name", function]:
                if function not in latest or file in latest[function].files:
                    launches.append(SourceLaunch(function))
                    latest[function] = launches[-1]
                launch = latest[function]
                launch.files.add(file)
            case ["Line No", *_] as titles:
                header = titles
            case ["", "", address, sass, *_] as cells if launch and address.startswith("0x"):
                launch.counts[address] = _counts(sass, dict(zip(header, cells, strict=False)))
                launch.places[address].add(Place(file, number))
    return launches


def paired(page: Sequence[SourceLaunch], kernels: Sequence[str]) -> dict[int, SourceLaunch]:
    """Return the page's launches by their index in `kernels`, but for a kernel whose counts differ."""
    blocks = grouped(page, lambda launch: short_name(launch.function))
    indexes = grouped(range(len(kernels)), lambda index: short_name(kernels[index]))
    return {
        index: launch
        for name, own in indexes.items()
        if len(own) == len(blocks[name])
        for index, launch in zip(own, blocks[name], strict=True)
    }
