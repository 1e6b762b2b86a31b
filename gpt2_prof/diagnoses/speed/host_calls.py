"""A call inside an op that makes the host wait, such as an allocation or a synchronize."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.timeline import HANDLE, HostWork
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import large_count
from gpt2_prof.core.words import counted, listed
from gpt2_prof.diagnoses.cases import PassCase, function_of
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.problem import TopicKey
from gpt2_prof.diagnoses.slowdown import HostProblem
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.source.call_kinds import CallKind, kind_of
from gpt2_prof.source.queries import HostCall
from gpt2_prof.source.rewriting.buffers import with_buffers_kept
from gpt2_prof.source.rewriting.handles import with_handles_kept
from gpt2_prof.source.rewriting.synchronizes import without_synchronizes

REPAIRS = {
    CallKind.HANDLE: "Create it once, and don't destroy it in the op. For cuBLAS, the course's "
    "`cublas_handle` is already there; a math mode that you need must then be set on that one.",
    CallKind.ALLOCATION: "Keep the buffer between calls, and free it only when a call needs a larger one.",
    CallKind.SYNCHRONIZE: "Remove it: launches in one stream already run in order.",
    None: "If its result is the same in every call, do it once. Otherwise queue it in the stream, with the "
    "call's `Async` form where there is one.",
}
TO_CONSTANT_MEMORY = "cudaMemcpyToSymbol"
COPY_IN_THE_STREAM = (
    "If the value never changes, copy it only once. If it is a layer's weights, which all together don't fit "
    "in the 64 kB of constant memory, copy them in each call with `cudaMemcpyToSymbolAsync` and "
    "`cudaMemcpyDeviceToDevice`, which does not wait."
)


@dataclass(frozen=True)
class HostCalls(HostProblem):
    work: HostWork

    mechanism = "Such a call waits for the GPU or the driver, so the host can't queue launches ahead."
    is_simple = is_oversight = True

    @classmethod
    def detect(cls, case: PassCase) -> Iterator[Self]:
        profile = case.profile
        for work in profile.host_work:
            yield cls(case, profile.idle_ms_in(work) / profile.pass_ms, work)

    @property
    def topic(self) -> TopicKey:
        return type(self), self.work.call

    @property
    def name(self) -> str:
        return f"`{self.work.call}` in every call"

    @property
    def evidence(self) -> str:
        work = self.work
        ops = (f"`{OP_OF_PART[part].function}`" if part in OP_OF_PART else "an op" for part in work.parts)
        calls = counted(work.count, f"`{work.call}` call")
        return f"each {self.whole} makes {calls}, inside {listed(dict.fromkeys(ops))}"

    @property
    def cost(self) -> str:
        # The host writes out a kernel's printed lines when it next waits for the GPU.
        printing = ", which includes any wait for printed lines" if self.profile.printed_lines else ""
        them = f"them and `{self.work.release}`" if self.work.release else "them"
        return f"The GPU stands idle around {them} for about {self.time_lost}{printing}."

    def with_evidence(self, where: str) -> str:
        calls = counted(self.work.count, f"`{self.work.call}` call")
        lines = {spot.place for spot in self.spots if self.work.call in self.case.source.text(spot.place)}
        others = f"and {counted(len(lines) - 1, 'more line')}"
        where = f"{where.removesuffix(')')} {others})" if len(lines) > 1 and where.endswith(")") else where
        return f"the {calls} in each {self.whole}{where}, around which the GPU idles"

    def locate(self) -> list[Spot]:
        """Return the call's lines, the busiest first, then those of its release, where the wait may be."""
        work, code = self.work, self.case.source.code
        names = {work.call, "cublasLtCreate"} if work.call == HANDLE else {work.call}
        by_function = grouped(work.parts, function_of)
        calls = {function: code.calls(function) for function in by_function}
        counts: dict[HostCall, float] = defaultdict(float)
        for function, parts in by_function.items():
            # The trace knows only the op of each call. Within one, its own lines in a loop make most of them.
            alike = [call for call in calls[function] if call.name in names]
            shared = {call.place for other in calls.keys() - {function} for call in calls[other]}
            looped = [call for call in alike if call.loop and not call.once]
            busiest = [call for call in looped if call.place not in shared] or looped or alike
            for call in alike:
                counts[call] += (call in busiest) * sum(work.by_part.get(p, 0) for p in parts) / len(busiest)
        releases = [
            call for own in calls.values() for call in own if call.name == work.release and not call.once
        ]
        repeated = sorted(
            [call for call in counts if not call.once] or counts, key=lambda call: -counts[call]
        )
        return list(dict.fromkeys(Spot(call.place) for call in (*repeated, *releases)))

    @property
    def repair(self) -> str:
        call = self.work.call
        return COPY_IN_THE_STREAM if call == TO_CONSTANT_MEMORY else REPAIRS[kind_of(call)]

    def offer(self) -> Offer | None:
        name, places = self.work.call, [spot.place for spot in self.spots]

        def calls(profile: Profile) -> float | None:
            traced = profile.timeline and profile.timeline.api_calls
            return sum(work.count for work in profile.host_work if work.call == name) if traced else None

        gauge = Gauge(f"`{name}` calls in a pass", large_count, calls, "nsys")
        match kind_of(name):
            case CallKind.SYNCHRONIZE if not self.case.source.record.own_streams:
                return Offer("synchronize", without_synchronizes(self.case.written, name, places), gauge)
            case CallKind.HANDLE:
                return Offer("handle", with_handles_kept(self.case.written, places), gauge)
            case CallKind.ALLOCATION:
                return Offer("buffer", with_buffers_kept(self.case.written, places), gauge)
        return None
