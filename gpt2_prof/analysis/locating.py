"""Where in the team's source a diagnosis points: by ncu's counters for each line, or else by the code."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.causes import Diagnosis
from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.profile import PartKey, PartProfile
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.analysis.timeline import HANDLE, HostWork
from gpt2_prof.core.containers import Value, grouped
from gpt2_prof.core.places import Place
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.ops import OP_OF_PART, OPS
from gpt2_prof.source.queries import Code

MOST_LINES, LEAST_SHARE = 3, 0.1
MATRIX_CALL = re.compile(r"cublas\w*(?:[Gg]emm|Matmul$)")
WEIGHT = list(OPS["matmul"].types).index("weight")


class Measure(Enum):
    STALLS = auto()
    INSTRUCTIONS = auto()
    SECTORS = auto()
    WASTED_LOADS = auto()
    WASTED_STORES = auto()
    WASTED_WAVEFRONTS = auto()
    FP64 = auto()
    LOCAL = auto()


@dataclass(frozen=True)
class Spot:
    place: Place
    measure: Measure | None = None
    share: float = 0  # of the kernel's total
    whole_kernel: bool = False  # the place is just where it begins
    suspect: bool = False  # the counters have no line for the cause, and this one could be it
    part: PartKey | None = field(default=None, compare=False)  # whose diagnosis points here


def _hottest(part: PartProfile, measure: Measure, count: Callable[[LineCounters], float]) -> list[Spot]:
    """Code outside the team's files counts in the total, and is never named."""
    lines = part.counters.lines if part.counters else ()
    total = sum(max(0, count(line)) for line in lines)
    own = grouped(
        (one for one in lines if one.file and one.line), lambda one: Place(one.file or "", one.line or 0)
    )
    counts = {place: sum(max(0, count(one)) for one in same) for place, same in own.items()}
    spots = [Spot(place, measure, n / total) for place, n in counts.items() if n and n >= LEAST_SHARE * total]
    return sorted(spots, key=lambda spot: -spot.share)[:MOST_LINES]


def _by_counters(cause: Diagnosis, part: PartProfile) -> list[Spot]:
    match cause:
        case causes.Uncoalesced(access="load"):
            return _hottest(part, Measure.WASTED_LOADS, lambda n: n.load_sectors - n.ideal_load_sectors)
        case causes.Uncoalesced():
            return _hottest(part, Measure.WASTED_STORES, lambda n: n.store_sectors - n.ideal_store_sectors)
        case causes.BankConflicts():
            return _hottest(part, Measure.WASTED_WAVEFRONTS, lambda n: n.wavefronts - n.ideal_wavefronts)
        case causes.ExcessTraffic():
            spots = _hottest(part, Measure.SECTORS, lambda n: n.load_sectors + n.store_sectors)
            # A line that stops at the diagonal moves half as much as one that doesn't.
            whole_rows = cause.has_masked_scores and part.name == "softmax"
            return [spot for spot in spots if not whole_rows or spot.share > 0.7 * spots[0].share]
        case causes.DoublePrecision():
            return _hottest(part, Measure.FP64, lambda n: n.fp64_instructions)
        case causes.Spills():
            return _hottest(part, Measure.LOCAL, lambda n: n.local_instructions)
        case causes.Saturated(unit=Unit.ISSUE):
            return _hottest(part, Measure.INSTRUCTIONS, lambda n: n.instructions)
        case causes.Saturated() | causes.NoBusyUnit() | causes.LowOccupancy(grid_blocks=None):
            return _hottest(part, Measure.STALLS, lambda n: n.samples)
    return []


def _function(part: str) -> str:
    return OP_OF_PART[part].function if part in OP_OF_PART else "gpt2_forward"


def _of_part(sites: Sequence[Value], part: PartProfile) -> Sequence[Value]:
    """Where one kernel serves both of attention's products, the first launch is QK^T and the last PV."""
    return sites[-1:] if part.name == "pv" else sites[:1]


def _launch(part: PartProfile, code: Code, grid: bool = False) -> list[Place]:
    if part.in_library:
        calls = [call for call in code.calls(_function(part.name)) if MATRIX_CALL.match(call.name)]
        return [call.place for call in _of_part(calls, part)]
    sites = [site for site in code.launches(_function(part.name)) if site.kernel == part.main.kernel]
    return [site.grid if grid else site.place for site in _of_part(sites, part)]


def _helper_launches(kernels: Sequence[str], part: PartProfile, code: Code, on_weights: bool) -> list[Place]:
    """One kernel may convert both operands, so prefer the launches whose arguments fit."""
    sites = [site for site in code.launches(_function(part.name)) if site.kernel in kernels]
    return [site.place for site in [s for s in sites if (WEIGHT in s.inputs) == on_weights] or sites]


def _by_code(cause: Diagnosis, part: PartProfile, code: Code) -> list[Place]:
    match cause:
        case causes.Printing():
            return [call.place for call in code.device_calls(part.main.kernel) if call.name == "printf"]
        case causes.DoublePrecision():
            return code.doubles(part.main.kernel)
        case causes.RepeatedWeightWork() | causes.HelperPasses():
            return _helper_launches(cause.kernels, part, code, isinstance(cause, causes.RepeatedWeightWork))
        case causes.SmallGrid() | causes.RaggedWave() | causes.LowOccupancy(grid_blocks=float()):
            return _launch(part, code, grid=True)
        case causes.ManyLaunches() | causes.PlainFp32Library() | causes.ShortLaunch() | causes.MaskedHalf():
            return _launch(part, code)
    return []


def _uncounted_shared_accesses(part: PartProfile, code: Code) -> list[Spot]:
    """The compiler may keep no line of the team's for a fragment's access, or for a store that converts."""
    kernel, lines = part.main.kernel, part.counters.lines if part.counters else ()
    counted = {(line.file, line.line) for line in lines if line.wavefronts}
    calls = (call.place for call in code.device_calls(kernel) if "_matrix_sync" in call.name)
    places = dict.fromkeys([*code.shared_stores(kernel), *calls])
    return [Spot(place, suspect=True) for place in places if place not in counted]


def _spots(cause: Diagnosis, part: PartProfile, source: TeamSource) -> list[Spot]:
    spots = _by_counters(cause, part)
    if isinstance(cause, causes.BankConflicts) and sum(spot.share for spot in spots) < 0.5:
        spots = [*_uncounted_shared_accesses(part, source.code), *spots][: MOST_LINES + 2]
    if spots and not isinstance(cause, causes.DoublePrecision):
        return spots
    written = _by_code(cause, part, source.code)
    if spots:  # a double that is declared on one line may cost on another
        return [spot for spot in spots if spot.place in written] or [*map(Spot, written[:1]), *spots]
    if not (written or part.in_library) and (first := source.code.definition(part.main.kernel)):
        return [Spot(first, whole_kernel=True)]
    return [Spot(place) for place in dict.fromkeys(written or _launch(part, source.code))][:MOST_LINES]


def locate(cause: Diagnosis, part: PartProfile, source: TeamSource) -> list[Spot]:
    """The likeliest line first. With nothing better, the kernel's first line or the library's call."""
    return [replace(spot, part=part.key) for spot in _spots(cause, part, source)]


def locate_host_call(work: HostWork, source: TeamSource) -> list[Spot]:
    """The call's lines, then those of its release, where much of the wait may be."""
    calls = [call for part in work.parts for call in source.code.calls(_function(part))]
    names = {work.call, "cublasLtCreate"} if work.call == HANDLE else {work.call}
    alike = [call for call in calls if call.name in names]
    releases = [call for call in calls if call.name == work.release and not call.once]
    repeated = [call for call in alike if not call.once] or alike
    return list(dict.fromkeys(Spot(call.place) for call in (*repeated, *releases)))
