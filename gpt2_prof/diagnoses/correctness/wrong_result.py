"""An op or a workload that fails verification."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import capital, listed, pretty_shape, sentences
from gpt2_prof.diagnoses.lines import Spot, cited, in_brackets, lines_of_hazard, spots_at
from gpt2_prof.diagnoses.problem import TopicKey, Urgency, VariantCase, VariantProblem
from gpt2_prof.diagnoses.repairs import CHECK_THE_INDEX
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.ops import MODEL_OPS, STANDALONE_OPS
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.source.lexer import words
from gpt2_prof.source.whole_tiles import guards_of_whole_tiles
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE, Method
from gpt2_prof.workspace.assignment import Assignment

SYMPTOMS = {
    Symptom.HANG: "never finishes",
    Symptom.CRASH: "crashes",
    Symptom.STRAY_WRITE: "writes outside its output",
    Symptom.UNWRITTEN: "leaves part of its output unwritten",
    Symptom.IMPRECISE: "is less accurate than the limits allow",
    Symptom.WRONG_VALUES: "gives wrong values",
}


class Suspect(NamedTuple):
    """What a line does wrong. The symptom chooses where to look, and the source confirms it."""

    sentence: str  # with a gap for the line
    repair: str
    is_exact: bool = False  # the verifier's general lead would then only mislead


ROUNDS_DOWN = Suspect(
    "The likely cause is the division at {}, which rounds down and so drops the last, partial tile.",
    "Round it up, and check the bounds of that tile's loads and stores; a load that can't check them needs a "
    "padded or staged copy.",
)
SKIPS_PARTIAL_TILES = Suspect(
    "The likely cause is the test at {}, which skips any partial tile.",
    "Compute that tile too: stage it in shared memory with zeros beyond the edge, and store only the values "
    "that are in range.",
    is_exact=True,
)
ODD_ROWS = Suspect(
    "The wide access at {} is misaligned, probably since a row of scores has T values.",
    "Where T is no multiple of 4, pass that tile through shared memory, and move single floats.",
    is_exact=True,
)
WIDE_ACCESSES = {"load_matrix_sync", "store_matrix_sync", "float2", "float4"}
UNGUARDED_STORE = Suspect(
    "The likely cause is the store at {}, which checks no bounds.",
    "Store only if the row and the column are in range.",
)
STORES_STATISTICS = Suspect(
    "The store at {} writes a value for each row, but `mean` and `rstd` hold one float each.",
    "Store to neither of them. If the kernel reads them back, pass those values through shared memory.",
)
SEEN_BY_MEMCHECK = Suspect("The access at {} is out of bounds or misaligned.", CHECK_THE_INDEX)
A_KNOWN_RACE = Suspect(
    "The likely cause is the race that racecheck found at {}.", "Remove that race, and verify again."
)
ONLY_WRONG_CALLS = Suspect(
    "Only the wrong calls launch the kernel at {}.",
    "Look at that kernel, and at the arguments of its launch.",
)


def _function_behind(op: str, record: VariantRecord) -> str:
    """Return the function to look at when an op or a workload fails."""
    if op in MODEL_OPS:
        return MODEL_OPS[op].function
    with_cache = {Method.GLOBALS: MODEL_OPS["attention"].function, Method.OWN_LOOP: "gpt2_step"}
    method = record.generation if op == GENERATE else None
    return with_cache.get(method or Method.RECOMPUTE, "gpt2_forward")


def races_behind(check: Check, variant: str, results: Results) -> list[Hazard]:
    """Return the known races that could make a check vary, those in a kernel that it launched first.

    The others are in a file of its op or kernels, or in a function that such a file calls. A race that
    racecheck found in another variant counts if that has the same file.
    """
    record, code = results.manifest.record(variant), results.sources[variant].code
    kernels = set(map(short_name, check.kernels))
    places = map(code.definition, (_function_behind(check.op, record), *kernels))
    files = {place.file for place in places if place}
    races = [
        hazard
        for other in results.manifest.variants
        for hazard in results.hazards[other.name]
        if check.varies and hazard.tool == "racecheck" and hazard.file
        if other.files.get(hazard.file) == record.files.get(hazard.file)
        if hazard.file in files or any(use.file in files for use in code.uses(hazard.kernel))
    ]
    return sorted(races, key=lambda race: race.kernel not in kernels)


def _suspect(failed: Sequence[Check], case: VariantCase) -> tuple[Suspect | None, list[Spot]]:
    """Return the likely mistake and its lines, or else the first line of the failing function."""
    check = next((check for check in failed if check.varies), failed[0])
    code, op, function = case.source.code, MODEL_OPS.get(check.op), _function_behind(check.op, case.record)
    kernels = {site.kernel for site in code.launches(function)}
    accesses = (h for h in case.results.hazards[case.variant] if h.tool == "memcheck" and h.kernel in kernels)
    seen = [spot.place for hazard in accesses for spot in lines_of_hazard(hazard)]
    stray = check.symptom is Symptom.STRAY_WRITE
    passed = (
        other for other in case.results.checks[case.variant] if other.passed and other.site == check.site
    )
    only_ragged = check.shape.is_ragged and {other.shape.is_ragged for other in passed} == {False}
    only_ragged = check.in_partial_tiles if check.extent else only_ragged
    candidates: list[tuple[Suspect, list[Place]]] = []
    if check.buffer in ("mean", "rstd") and op:
        candidates.append((STORES_STATISTICS, code.stores_to(function, list(op.types).index(check.buffer))))
    elif stray:
        candidates += [(UNGUARDED_STORE, code.unguarded_stores(function)), (SEEN_BY_MEMCHECK, seen)]
    elif check.symptom is Symptom.CRASH:
        odd_rows = check.op == "attention" and check.shape.T % 4 and not check.misaligned
        if odd_rows and "misaligned address" in check.problem:  # CUDA's words
            wide = [place for place in seen if WIDE_ACCESSES.intersection(words(case.source.text(place)))]
            candidates.append((ODD_ROWS, wide))
        candidates.append((SEEN_BY_MEMCHECK, seen))
    if only_ragged and not stray and check.alignment == 16:
        candidates.append((ROUNDS_DOWN, code.rounded_down(function)))
        entries = (entry for kernel in sorted(kernels) for entry in case.written.entries(kernel))
        if check.finished:
            candidates.append((SKIPS_PARTIAL_TILES, [p for e in entries for p in guards_of_whole_tiles(e)]))
    if check.mistake or check.hard or check.varies:  # the symptom then says nothing of the source
        races = races_behind(check, case.variant, case.results)[:1]
        candidates = [(A_KNOWN_RACE, [spot.place for race in races for spot in lines_of_hazard(race)])]
    if not check.mistake:
        candidates.append((ONLY_WRONG_CALLS, list(filter(None, map(code.definition, check.suspects)))))
    for suspect, places in candidates:
        if places:
            return suspect, spots_at(places)
    first_line = code.definition(function)
    return None, [Spot(first_line)] if first_line else []


def _follows_from_another(first: Check, checks: Sequence[Check]) -> bool:
    """Return whether a workload fails because an op does, or generation because the forward pass does."""
    beneath = MODEL_OPS.keys() - STANDALONE_OPS.keys() | ({FORWARD} if first.op == GENERATE else set())
    is_whole_model = first.op in WORKLOADS and not first.hard
    return is_whole_model and any(check.op in beneath and check.may_explain(first) for check in checks)


def _right_at(failed: Sequence[Check], checks: Sequence[Check]) -> list[Shape]:
    """A crash may have cut the cases short, and an op is right only if it is so in both of its layouts."""
    if any(check.hard for check in failed):
        return []
    op, wrong_at = failed[0].op, {check.shape for check in failed}
    tried = grouped((c for c in checks if c.op == op and c.shape not in wrong_at), lambda c: c.shape)
    one_layout = op in (*WORKLOADS, *STANDALONE_OPS)
    return [shape for shape, own in tried.items() if one_layout or len({c.alignment for c in own}) > 1]


def _shapes(shapes: Iterable[Shape]) -> str:
    return listed(dict.fromkeys(map(pretty_shape, shapes)))


def _where(checks: Sequence[Check]) -> str:
    shapes = [check.shape for check in checks if not check.hard]
    inputs = dict.fromkeys(f"on {check.site}" for check in checks if check.hard)
    return listed([f"at {_shapes(shapes)}", *inputs] if shapes else inputs)


def _if_packed(checks: Sequence[Check]) -> str:
    return " when its buffers are not 16-byte aligned" if all(check.misaligned for check in checks) else ""


@dataclass(frozen=True)
class WrongResult(VariantProblem):
    checks: Sequence[Check]  # those that fail; of an op, or of a workload if every op is right by itself
    right_at: Sequence[Shape]
    suspect: Suspect | None
    lines: list[Spot]

    urgency = Urgency.WRONG
    step = "verify"

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        checks = case.results.checks[case.variant]
        for failed in grouped(
            (check for check in checks if not check.passed), lambda check: check.op
        ).values():
            if not _follows_from_another(failed[0], checks):
                yield cls(case, failed, _right_at(failed, checks), *_suspect(failed, case))

    def locate(self) -> list[Spot]:
        return self.lines

    @property
    def topic(self) -> TopicKey:
        return self.checks[0].op, self.checks[0].problem, *self.places

    @property
    def in_generation(self) -> bool:
        """Whether only generation fails. The verifier's likely cause is then the best lead."""
        return self.checks[0].op == GENERATE and not self.checks[0].hard

    @property
    def like_the_first(self) -> list[Check]:
        first = self.checks[0]
        return [check for check in self.checks if (check.symptom, check.hard) == (first.symptom, first.hard)]

    @property
    def headline(self) -> str:
        return self._headline()

    def _headline(self, line: str = "") -> str:
        first = self.checks[0]
        symptom, right = SYMPTOMS[first.symptom or Symptom.WRONG_VALUES], _shapes(self.right_at)
        if self.in_generation:
            how = "with the KV cache" if self.case.record.has_cache else "by recomputing"
            shapes = _shapes(check.shape for check in self.checks if check.symptom is first.symptom)
            right = right and f"; it is right at {right}"
            return f"Generating {how} {symptom} at {shapes} (batch × prompt + new tokens){right}{line}."
        whole = "Generating" if first.op == GENERATE else "The whole pass"
        subject = f"`{MODEL_OPS[first.op].function}`" if first.op in MODEL_OPS else whole
        where = _where(self.like_the_first) + _if_packed(self.checks)
        where += " with the KV cache" if first.op in MODEL_OPS and first.shape.new else ""
        return f"{subject}{line} {symptom} {where}{right and f', and is right at {right}'}."

    @property
    def detail(self) -> str:
        first, place = self.checks[0], cited(self.spots, self.case.source)
        suspected = self.suspect.sentence.format(place) if self.suspect else None
        extent = next((check.extent for check in self.checks if check.extent), None)
        if self.in_generation:
            return sentences(
                f"At {pretty_shape(first.shape)} the first error comes after {first.step}."
                if first.step
                else None,
                extent,
                first.cause and f"Likely cause: {first.cause.replace('`', chr(39))}.",
                suspected,
            )
        others = grouped(
            (c for c in self.checks if c not in self.like_the_first), lambda check: check.symptom
        )
        also = listed(
            f"{SYMPTOMS[symptom]} {_where(own)}{_if_packed(own)}"
            for symptom, own in others.items()
            if symptom
        )
        varies = any(check.varies for check in self.checks)
        return sentences(
            extent,
            varies and "The same call gives other values each time.",
            f"The likely cause is that {first.mistake.what}." if first.mistake and not varies else suspected,
            also and f"It also {also}.",
            not suspected and place and f"Its code starts at {place}.",
        )

    @property
    def short_statement(self) -> str:
        """The verifier's own lead is left to `advise`, since it may tell the team what to do."""
        first, place = self.checks[0], cited(self.spots, self.case.source)
        varies = any(check.varies for check in self.checks)
        if self.suspect and (varies or not first.mistake):
            return sentences(self.headline, self.suspect.sentence.format(place))
        cause = f"The likely cause is that {first.mistake.what}." if first.mistake else None
        return sentences(
            self._headline(in_brackets(self.spots, self.case.source)),
            "The same call gives other values each time." if varies else cause,
        )

    @property
    def repair(self) -> str | None:
        if self.suspect:
            return self.suspect.repair
        if self.in_generation:
            function = _function_behind(GENERATE, self.case.record)
            line = in_brackets(self.spots, self.case.source)
            return f"Correct what `{function}`{line} keeps or reads from one step to the next."
        return f"{capital(mistake.fix)}." if (mistake := self.checks[0].mistake) else None

    @property
    def checker_output(self) -> str:
        first = self.checks[0]
        _, *others = dict.fromkeys(f"{check.site} at {check.shape}" for check in self.checks)
        if self.suspect and self.suspect.is_exact:
            first = first.model_copy(update={"cause": ""})
        return sentences(
            f"verify: {first.describe()}", bool(others) and f"It also fails as {listed(others)}."
        )
