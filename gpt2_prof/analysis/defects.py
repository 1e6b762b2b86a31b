"""What is wrong with a variant, as opposed to slow: its build, its results, its races, a broken rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from gpt2_prof.analysis.locating import MATRIX_CALL
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.ops import MODEL_OPS, STANDALONE_OPS
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE, Method
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class Defect:
    variant: str
    places: Sequence[Place]  # the likeliest first


@dataclass(frozen=True)
class FailedStep(Defect):
    """A failure of which the step's own words are all that is known."""

    step: str
    detail: str
    needed_arch: str = ""


class Suspect(Enum):
    """What the named line does. The symptom chooses where to look, and the source confirms it."""

    ROUNDS_DOWN = auto()
    UNGUARDED_STORE = auto()
    STORES_STATISTICS = auto()
    BAD_ACCESS = auto()  # memcheck saw it


@dataclass(frozen=True)
class WrongResult(Defect):
    op: str  # or a workload, if every op is right by itself
    checks: Sequence[Check]  # those that fail
    right_at: Sequence[Shape]
    suspect: Suspect | None  # without one, `places` holds the op's first line


@dataclass(frozen=True)
class SanitizerFinding(Defect):
    hazard: Hazard


@dataclass(frozen=True)
class BrokenRule(Defect):
    rule: RuleResult
    asked: str = ""  # the format that the precision rule asks for


def _places(hazard: Hazard) -> list[Place]:
    sides = (hazard.file, hazard.line), (hazard.other_file, hazard.other_line)
    return list(dict.fromkeys(Place(file, line) for file, line in sides if file and line))


def function_behind(op: str, record: VariantRecord) -> str:
    """Return the function to look at when an op or a workload fails."""
    if op in MODEL_OPS:
        return MODEL_OPS[op].function
    cached = {Method.GLOBALS: MODEL_OPS["attention"].function, Method.OWN_LOOP: "gpt2_step"}
    return (
        cached.get(record.generation or Method.RECOMPUTE, "gpt2_forward")
        if op == GENERATE
        else "gpt2_forward"
    )


def _suspect(check: Check, results: Results, variant: str) -> tuple[Suspect | None, list[Place]]:
    code, op = results.sources[variant].code, MODEL_OPS.get(check.op)
    function = function_behind(check.op, results.manifest.record(variant))
    kernels = {site.kernel for site in code.launches(function)}
    accesses = (hazard for hazard in results.hazards[variant] if hazard.tool == "memcheck")
    seen = [place for hazard in accesses if hazard.kernel in kernels for place in _places(hazard)]
    stray = check.symptom is Symptom.STRAY_WRITE
    others = (other for other in results.checks[variant] if other.passed and other.site == check.site)
    ragged = check.shape.is_ragged and {other.shape.is_ragged for other in others} == {False}
    candidates: list[tuple[Suspect, list[Place]]] = []
    if check.buffer in ("mean", "rstd") and op:
        argument = list(op.types).index(check.buffer)
        candidates.append((Suspect.STORES_STATISTICS, code.stores_to(function, argument)))
    elif stray:
        candidates += [(Suspect.UNGUARDED_STORE, code.unguarded_stores(function)), (Suspect.BAD_ACCESS, seen)]
    elif check.symptom is Symptom.CRASH:
        candidates.append((Suspect.BAD_ACCESS, seen))
    if ragged and not stray and check.alignment == 16:
        candidates.append((Suspect.ROUNDS_DOWN, code.rounded_down(function)))
    for suspect, places in [] if check.mistake or check.hard else candidates:
        if places:
            return suspect, places[:3]
    return None, list(filter(None, [code.definition(function)]))


def _wrong_results(results: Results, variant: str) -> Iterator[WrongResult]:
    checks = results.checks[variant]
    failed = grouped((check for check in checks if not check.passed), lambda check: check.op)

    def is_inherited(first: Check) -> bool:
        beneath = MODEL_OPS.keys() - STANDALONE_OPS.keys() | ({FORWARD} if first.op == GENERATE else set())
        follows = first.op in WORKLOADS and not first.hard
        return follows and any(check.op in beneath and check.may_explain(first) for check in checks)

    for op in [op for op in failed if not is_inherited(failed[op][0])]:
        wrong_at = {check.shape for check in failed[op]}
        tried = grouped((c for c in checks if c.op == op and c.shape not in wrong_at), lambda c: c.shape)
        # A crash may have cut the cases short, and an op is right only in both of its layouts.
        one_layout = op in (*WORKLOADS, *STANDALONE_OPS)
        right_at = [s for s, own in tried.items() if one_layout or len({c.alignment for c in own}) > 1]
        if any(check.hard for check in failed[op]):
            right_at = []
        suspect, places = _suspect(failed[op][0], results, variant)
        yield WrongResult(variant, places, op, failed[op], right_at, suspect)


def _broken_rule(rule: RuleResult, source: TeamSource, assignment: Assignment) -> BrokenRule:
    record, code = source.record, source.code
    overlays = assignment.overlays_of(record.variant)
    if rule.rule == "precision":
        asked = next((overlay.precision.upper() for overlay in overlays if overlay.precision), "")
        firsts = (next(iter(code.short_fragments(name)), code.definition(name)) for name in rule.kernels)
        return BrokenRule(record.name, [place for place in firsts if place], rule, asked)
    if rule.rule == "no-cublas":
        calls = (call for op in MODEL_OPS.values() for call in code.calls(op.function))
        products = dict.fromkeys(call.place for call in calls if MATRIX_CALL.match(call.name))
        return BrokenRule(record.name, list(products), rule)
    return BrokenRule(record.name, [], rule)


def defects_of(results: Results, variant: str, assignment: Assignment) -> list[Defect]:
    record, source = results.manifest.record(variant), results.sources[variant]
    wrong = list(_wrong_results(results, variant))
    rules = [
        _broken_rule(rule, source, assignment) for rule in results.rules[variant] if rule.level == "failure"
    ]
    named = {place for result in wrong if result.suspect for place in result.places}
    unwritten = any(check.symptom is Symptom.UNWRITTEN for check in results.checks[variant])
    findings = [
        SanitizerFinding(variant, _places(hazard), hazard)
        for hazard in results.hazards[variant]
        # Whoever reads an output that was never written is not at fault.
        if named.isdisjoint(_places(hazard)) and not (unwritten and hazard.tool == "initcheck")
    ]
    explained = {"rules"} | {hazard.tool for hazard in results.hazards[variant]}
    explained |= {"verify"} if wrong else set()
    others = [
        FailedStep(variant, [step.place] if step.place else [], name, step.detail, step.needed_arch)
        for name, step in record.steps.items()
        if step.state == "failed" and name not in explained
    ]
    return [*wrong, *rules, *findings, *others]


def _identity(defect: Defect, results: Results) -> tuple[object, ...]:
    """Return a key that is equal for a defect that variants share, through the baseline or in a stack."""
    source = results.sources[defect.variant]
    places = tuple(map(source.own, defect.places))
    match defect:
        case WrongResult():
            return defect.op, places, defect.checks[0].problem
        case SanitizerFinding():
            return defect.hazard, places
        case BrokenRule():
            return defect.rule.message, places, "" if places else defect.variant
    return places or (defect.variant, repr(defect))


def distinct_defects(results: Results, assignment: Assignment) -> dict[str, list[Defect]]:
    """Return each defect under the first variant that has it. An automatic stack breaks no rule."""
    found: dict[tuple[object, ...], Defect] = {}
    for record in results.manifest.variants:
        for defect in defects_of(results, record.name, assignment):
            if not (record.automatic and isinstance(defect, BrokenRule)):
                found.setdefault(_identity(defect, results), defect)
    return grouped(found.values(), lambda defect: defect.variant)
