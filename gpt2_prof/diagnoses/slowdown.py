"""The base classes of the problems that cost time: those on the host, and those in one part of a pass."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, capital, counted, listed
from gpt2_prof.diagnoses.cases import PartCase, PassCase
from gpt2_prof.diagnoses.lines import Spot, in_brackets
from gpt2_prof.diagnoses.problem import Problem, TopicKey, Urgency
from gpt2_prof.ops import MATMULS, PRODUCTS, noun
from gpt2_prof.runs.keys import WINDOW
from gpt2_prof.source.device import SharedArray
from gpt2_prof.source.lexer import words
from gpt2_prof.workloads.generate import DECODE, PREFILL

MAIN = 0.3  # the weight from which a fault can be called the cause
SMALLEST = 0.005  # of a pass: a cheaper fault is not advised on, unless it is an oversight
MUCH_OF_A_CHANGE = 0.05  # or unless it is this much of the kernels that its overlay changes

WHOLES = {PREFILL: "prefill", DECODE: "decode step", WINDOW: "call"}  # what a profile is of, if not a pass

FirstTime = Callable[[object], bool]  # whether the report has yet to explain a topic


@dataclass(frozen=True)
class Slowdown(Problem):
    case: PassCase
    weight: float  # its estimated share of its kernel's time; on the host, of the pass

    is_fault: ClassVar[bool] = True  # False for a limit that a sound kernel may meet
    is_simple: ClassVar[bool] = False  # a few lines repair it, so no proposal may claim its time
    is_oversight: ClassVar[bool] = False  # no design calls for it, so it is named however little it costs

    @property
    @abstractmethod
    def name(self) -> str:
        """Its name in a sentence, such as "bank conflicts"."""

    @property
    @abstractmethod
    def evidence(self) -> str:
        """A clause with the measurements that show it."""

    @property
    @abstractmethod
    def ms(self) -> float: ...

    @property
    def mechanism(self) -> str | None:
        """Why it costs time. A report says this once."""
        return None

    @property
    def cost(self) -> str:
        """A sentence that prices it."""
        return f"That costs an estimated {self.time_lost}."

    @property
    def price(self) -> str:
        """Its cost in a few words."""
        return f"an estimated {duration(self.ms)}"

    def with_evidence(self, where: str) -> str:
        """Return the words that follow "it loses 3 ms to". `where` names its part or its line."""
        return f"{self.name}{where}: {self.evidence}"

    @property
    def parts(self) -> list[PartProfile]:
        """The parts that have it, the costliest first."""
        return []

    @property
    def where(self) -> str:
        """The words that name its kernel, such as " in `gelu_kernel`", if it lies in one."""
        return ""

    @property
    def profile(self) -> Profile:
        return self.case.profile

    @property
    def share(self) -> float:
        return self.ms / self.profile.pass_ms

    @property
    def is_main_fault(self) -> bool:
        return self.is_fault and self.weight >= MAIN

    @property
    def label(self) -> str:
        """Its name in a table."""
        return self.name.removeprefix("the ")

    @property
    def name_and_evidence(self) -> str:
        return f"{self.name}: {self.evidence}"

    @property
    def whole(self) -> str:
        return WHOLES.get(self.profile.phase, "pass")

    @property
    def time_lost(self) -> str:
        """Its cost in words, such as "2 ms of the 9 ms pass at 4×64"."""
        profile = self.profile
        is_whole = profile.right and profile.whole_pass
        whole = f" of the {duration(profile.pass_ms)} {self.whole}" if is_whole else ""
        return f"{duration(self.ms)}{whole}{at(profile.shape)}"

    @property
    def headline(self) -> str:
        return f"{capital(self.name)}{self.where}{in_brackets(self.spots, self.case.source)}."

    @property
    def detail(self) -> str:
        return f"{capital(self.evidence)}. {self.cost}"

    @property
    def is_worth_repairing(self) -> bool:
        return bool(self.repair) and (self.share >= SMALLEST or self.is_oversight)

    @property
    def urgency(self) -> Urgency:
        return Urgency.TIME if self.is_fault else Urgency.REMARK


@dataclass(frozen=True)
class HostProblem(Slowdown):
    """A reason that the GPU sits idle between launches."""

    least_weight: ClassVar[float] = 0.02  # from which it can be called that reason

    @classmethod
    @abstractmethod
    def detect(cls, case: PassCase) -> Iterator[Self]: ...

    @property
    def ms(self) -> float:
        return self.weight * self.profile.pass_ms

    @property
    def topic(self) -> TopicKey:
        return (type(self),)


@dataclass(frozen=True)
class KernelProblem(Slowdown):
    """A reason that one part of a pass takes longer than its floor."""

    case: PartCase
    elsewhere: Sequence["KernelProblem"] = field(default=(), kw_only=True)  # the same, in cheaper parts

    in_main_kernel: ClassVar[bool] = True  # False if it lies in the op as a whole, and limits no one kernel
    in_any_kernel: ClassVar[bool] = False  # it needs no floor, so a kernel beside the main one can have it
    in_host_code: ClassVar[bool] = False  # so the team can repair it even where the kernel is cuBLAS's
    in_grid: ClassVar[bool] = False  # `advise` gives one such problem for a kernel, whatever the symptoms
    is_whole_cause: ClassVar[bool] = True  # False if it only ever explains a part of the time
    explains: ClassVar[tuple[Factor, ...]] = tuple(Factor)  # those that it can be the reason for
    multiplies_factors: ClassVar[bool] = False  # it is the reason for all of them at once

    @classmethod
    @abstractmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """Yield the problem if the part's counters, trace or code show it."""

    @classmethod
    def first_in(cls, case: PartCase) -> Self | None:
        return next(cls.detect(case), None)

    def accounts_for(self, factor: Factor) -> bool:
        """Return whether it can be the reason for a factor, and costs enough to be much of it."""
        factors = self.case.factors
        if not (factors and factor in self.explains):
            return False
        is_certain = self.in_grid or not self.is_fault  # a grid shows for itself, and a limit is its factor
        return is_certain or self.weight >= min(MAIN, 1 - factors.sizes[factor] ** -0.5)

    @property
    def stake(self) -> float:
        """The factor by which it is ranked: the largest that it accounts for, or else its own cost as one."""
        factors, own = self.case.factors, 1 / (1 - min(self.weight, 0.999))
        accounted = list(filter(self.accounts_for, self.explains))
        if not (factors and accounted):
            return own
        return factors.of(accounted) if self.multiplies_factors else max(factors.sizes[f] for f in accounted)

    def locate(self) -> list[Spot]:
        return self.case.launch_lines(grid=self.in_grid) if self.in_grid or self.in_host_code else []

    @property
    def suggestion(self) -> str | None:
        """The repair, fitted to the lines at fault."""
        return None

    def hides(self, other: "KernelProblem") -> bool:
        """Return whether another problem of the same part is not worth naming beside this one."""
        return False

    def explain(self, first_time: FirstTime) -> str:
        """Return what a report adds where it discusses the kernel at length."""
        return (first_time(type(self)) and self.mechanism) or ""

    def predicate(self, verb: str) -> str:
        """Return the rest of a sentence whose subject is the kernel, such as "is limited by …"."""
        return f"is {verb} by {self.name_and_evidence}"

    @property
    def reason(self) -> str:
        """The end of a sentence that has said how far the kernel is from its floor."""
        if self.weight < MAIN or not self.is_whole_cause:
            return f", in part because {self.evidence}."
        return f", held back by {self.name_and_evidence}."

    @property
    def part(self) -> PartProfile:
        return self.case.part

    @property
    def parts(self) -> list[PartProfile]:
        return [problem.part for problem in (self, *self.elsewhere)]

    @property
    def part_ms(self) -> float:
        """What it costs in its own part, by the profiler's clock."""
        above_floor = max(0, self.part.kernel_ms - (self.part.floor_ms or 0))
        return min(above_floor, self.weight * self.part.kernel_ms)

    @property
    def ms(self) -> float:
        return self.profile.within_pass(sum(problem.part_ms for problem in (self, *self.elsewhere)))

    @property
    def is_within_reach(self) -> bool:
        """Whether the team can repair it: they can change how they call cuBLAS, but no line inside it."""
        return self.in_host_code or not self.part.in_library

    @property
    def repair(self) -> str | None:
        return self.suggestion if self.is_within_reach else None

    @cached_property
    def spots(self) -> list[Spot]:
        """The lines at fault; with nothing better, the kernel's first line or the library's call."""
        case, spots = self.case, self.locate()
        if not (spots or self.part.in_library) and (first := case.source.code.definition(case.kernel)):
            spots = [Spot(first, whole_kernel=True)]
        spots = [replace(spot, part=self.part.key) for spot in spots or case.launch_lines()]
        if not any(spot.measure for spot in spots):  # each op has a call or a launch of its own
            spots += [spot for other in self.elsewhere for spot in other.spots]
        return list(dict.fromkeys(spots))

    @property
    def names_at_fault(self) -> set[str]:
        """The names that occur in the lines at fault."""
        lines = (self.case.source.text(spot.place) for spot in self.spots if not spot.whole_kernel)
        return set(words("\n".join(lines)))

    @property
    def shared_arrays(self) -> list[SharedArray]:
        """The arrays in shared memory that the lines at fault name."""
        arrays = self.case.source.code.shared_arrays(self.case.kernel)
        return [array for array in arrays if array.name in self.names_at_fault]

    @property
    def topic(self) -> TopicKey:
        kernel = "library" if self.part.in_library else self.case.kernel
        return (type(self), kernel) if self.in_main_kernel else (type(self),)

    @property
    def where(self) -> str:
        if not self.in_main_kernel:
            return ""
        names = listed(noun(part.name) for part in self.parts)
        return f" in {names if self.part.in_library else kernel_of(self.part)}"

    @property
    def detail(self) -> str:
        if not self.is_fault:
            return ""
        if self.in_main_kernel and self.case.is_product and (self.elsewhere or not self.part.in_library):
            return f"In {noun(self.part.name)}, {self.evidence}. {self.cost}"  # a kernel serves several
        return super().detail

    @property
    def cost(self) -> str:
        names = {part.name for part in self.parts}
        if len(names) == 1 or not names <= set(PRODUCTS):
            return super().cost
        served = counted(len(names), "matmul" if names <= set(MATMULS) else "product")
        only_some = names < set(self.profile.parts).intersection(MATMULS)
        which = f"the {served} that show it" if only_some else f"its {served}"
        return f"Over {which}, that costs an estimated {self.time_lost}."

    @property
    def headline(self) -> str:
        if self.is_fault:
            return super().headline
        part, lines = self.part, in_brackets(self.spots, self.case.source)
        return (
            f"{kernel_of(part)}{lines} reaches {percent(part.of_floor or 0)} of its floor's speed in "
            f"{noun(part.name)}{at(part.shape)}: {self.evidence}."
        )

    @property
    def is_worth_repairing(self) -> bool:
        """A slow baseline may dwarf the kernels that an overlay is about, so those are judged alone."""
        if super().is_worth_repairing:
            return True
        if self.variant == BASELINE and self.profile.printed_lines:  # which lengthens its own pass
            passes = (
                p for (_, shape), p in self.case.results.profiles.items() if shape == self.profile.shape
            )
            lengths = (p.pass_ms for p in passes if p.right and p.launches_kernel(self.case.kernel))
            return bool(self.repair) and self.ms >= SMALLEST * min(lengths, default=self.profile.pass_ms)
        change = self.variant != BASELINE and change_of(self.case.results, self.variant, self.profile.shape)
        return bool(
            self.repair and change and self.ms >= MUCH_OF_A_CHANGE * change.after.ms_of(change.touched) > 0
        )

    def _is_kept_in(self, variant: str) -> bool:
        return any(own.launches_kernel(self.case.kernel) for own in self.case.results.main_profiles(variant))

    def _stays_in(self, other: Profile) -> bool:
        """Whether another pass's kernel for this part is slower, or is this one with the same problem."""
        if not (part := other.parts.get(self.part.name)):
            return False
        case = PartCase(self.case.results, other, part.alone)
        is_slower = part.ms > self.profile.parts[part.name].ms
        return is_slower or (case.kernel == self.case.kernel and self.first_in(case) is not None)

    @cached_property
    def replaced_in(self) -> list[str]:
        """The overlays that replace this kernel of the baseline's, which then needs no repair."""
        results = self.case.results
        if self.variant != BASELINE or self.is_oversight:
            return []
        changes = (change_of(results, variant, self.profile.shape) for variant in results.single_overlays)
        if self.part.is_side_kernel and any(map(self._is_kept_in, results.single_overlays)):
            return []
        return [change.after.variant for change in changes if change and self.part.name in change.touched]

    @property
    def urgency(self) -> Urgency:
        return Urgency.REMARK if self.replaced_in else super().urgency

    @property
    def aside(self) -> str:
        passes = (self.case.results.profiles[variant, self.profile.shape] for variant in self.replaced_in)
        better = [own for own in passes if not self._stays_in(own)]
        if not better:
            return ""
        right = [own for own in better if not any(part.wrong for part in own.among([self.part.name]))]
        if not right:
            return f"This kernel is replaced only by a wrong one, in {listed(own.variant for own in better)}."
        overlays = listed(own.variant for own in right)
        return f"The baseline may stay plain, as this kernel is replaced in {overlays}."
