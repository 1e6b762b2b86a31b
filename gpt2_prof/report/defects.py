"""A defect in words that a student could say, and its repair. The checkers' own text is left to `advise`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpt2_prof.analysis.defects import (
    BrokenRule,
    Defect,
    FailedStep,
    SanitizerFinding,
    Suspect,
    WrongResult,
    function_behind,
)
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import capital, listed, pretty_shape, sentences
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.report.places import cited
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.workloads.generate import GENERATE

SYMPTOMS = {
    Symptom.HANG: "never finishes",
    Symptom.CRASH: "crashes",
    Symptom.STRAY_WRITE: "writes outside its output",
    Symptom.UNWRITTEN: "leaves part of its output unwritten",
    Symptom.IMPRECISE: "is less accurate than the limits allow",
    Symptom.WRONG_VALUES: "gives wrong values",
}
SUSPECTS = {
    Suspect.ROUNDS_DOWN: (
        "The likely cause is the division at {}, which rounds down and so drops the last, partial tile.",
        "Round it up, and check the bounds of that tile's loads and stores; a load that can't check them "
        "needs a padded or staged copy.",
    ),
    Suspect.UNGUARDED_STORE: (
        "The likely cause is the store at {}, which checks no bounds.",
        "Store only if the row and the column are in range.",
    ),
    Suspect.STORES_STATISTICS: (
        "The store at {} writes a value for each row, but `mean` and `rstd` hold one float each.",
        "Remove that store.",
    ),
    Suspect.BAD_ACCESS: (
        "The access at {} is out of bounds or misaligned.",
        "Check its index against the sizes. A wide access needs an address that is a multiple of its width.",
    ),
}
FINDINGS = {
    "memcheck": ("accesses memory out of bounds or misaligned", SUSPECTS[Suspect.BAD_ACCESS][1]),
    "initcheck": ("reads memory that nothing has written", "Write it first, or mask the read."),
    "synccheck": (
        "has a barrier that not all threads reach",
        "Move the barrier out of the branch, and let no thread return before it.",
    ),
}
STEP_NAMES = {
    "build": "It does not compile",
    "verify": "It fails verification",
    "timing": "It crashes when timed",
    "window": "Its attention fails at one of the lengths at which the window is timed",
    "perplexity": "It fails on real text",
}
BROKEN_RULES = {
    "changes": (
        "It changes nothing: the model runs the baseline's code.",
        "Call the new kernels from the op.",
    ),
    "no-cublas": ("It calls cuBLAS{}, which the assignment bars here.", "Use a kernel of your own."),
}
TOO_FEW = ("It applies its technique to too few kernels.", "Apply it to every kernel that it can serve.")


class Told(NamedTuple):
    problem: str
    fix: str


def _shapes(shapes: Iterable[Shape]) -> str:
    return listed(dict.fromkeys(map(pretty_shape, shapes)))


def _where(checks: Sequence[Check]) -> str:
    shapes = [check.shape for check in checks if not check.hard]
    inputs = dict.fromkeys(f"on {check.site}" for check in checks if check.hard)
    return listed([f"at {_shapes(shapes)}", *inputs] if shapes else inputs)


def _wrong_result(defect: WrongResult, place: str) -> Told:
    first = defect.checks[0]
    same = [check for check in defect.checks if (check.symptom, check.hard) == (first.symptom, first.hard)]
    subject = f"`{MODEL_OPS[defect.op].function}`" if defect.op in MODEL_OPS else "The whole pass"
    subject = "Generating" if defect.op == GENERATE else subject
    packed = all(check.misaligned for check in defect.checks)
    where = _where(same) + (" when its buffers are not 16-byte aligned" if packed else "")
    right = f", and is right at {_shapes(defect.right_at)}" if defect.right_at else ""
    problem = f"{subject} {SYMPTOMS[first.symptom or Symptom.WRONG_VALUES]} {where}{right}."
    others = grouped((check for check in defect.checks if check not in same), lambda check: check.symptom)
    also = listed(f"{SYMPTOMS[symptom]} {_where(own)}" for symptom, own in others.items() if symptom)
    also = also and f"It also {also}."
    start = place and f"Its code starts at {place}."
    if mistake := first.mistake:
        cause = f"The likely cause is that {mistake.what}."
        return Told(sentences(problem, cause, also, start), f"{capital(mistake.fix)}.")
    if defect.suspect:
        cause, fix = SUSPECTS[defect.suspect]
        return Told(sentences(problem, cause.format(place), also), fix)
    return Told(sentences(problem, also, start), "")


def _wrong_generation(defect: WrongResult, source: TeamSource, place: str) -> Told:
    """Word a failure of generation. The forward pass is right, so the verifier's cause is the best lead."""
    first, method = defect.checks[0], source.record.generation
    how = "with the KV cache" if method and method.has_cache else "by recomputing"
    same = [check.shape for check in defect.checks if check.symptom is first.symptom]
    right = f"; it is right at {_shapes(defect.right_at)}" if defect.right_at else ""
    problem = sentences(
        f"Generating {how} {SYMPTOMS[first.symptom or Symptom.WRONG_VALUES]} at {_shapes(same)} (batch × "
        f"prompt + new tokens){right}.",
        f"At {pretty_shape(first.shape)} the first error comes after {first.step}." if first.step else None,
        first.cause and f"Likely cause: {first.cause.replace('`', chr(39))}.",
    )
    if defect.suspect:
        cause, fix = SUSPECTS[defect.suspect]
        return Told(sentences(problem, cause.format(place)), fix)
    function = f"`{function_behind(defect.op, source.record)}`" + (f" ({place})" if place else "")
    return Told(problem, f"Correct what {function} keeps or reads from one step to the next.")


def _race(hazard: Hazard, defect: Defect, source: TeamSource) -> Told:
    kinds = {hazard.what, hazard.other_what}
    barrier = "`__syncwarp()`" if hazard.within_warp else "`__syncthreads()`"
    threads = "a thread of the same warp" if hazard.within_warp else "a thread"
    opening = f"`{hazard.kernel}` has a race in shared memory"
    if len(defect.places) == 2:
        first, second = (cited([place], source) for place in defect.places)
        own, other = hazard.what.lower(), (hazard.other_what or "").lower()
        text = f"nothing orders the {own} at {first} and another thread's {other} at {second}"
        loop = "; in a loop, also from the second back to the first" if hazard.what == "Write" else ""
        return Told(f"{opening}: {text}.", f"Put {barrier} between the two lines{loop}.")
    place = cited(defect.places, source)
    if not place:
        return Told(f"{opening}.", f"Put {barrier} between the accesses.")
    if kinds == {"Write"}:
        return Told(
            f"{opening}: at {place}, several threads write the same word.",
            "Let one thread write it, or use an atomic.",
        )
    text = f"at {place}, {threads} may read a word before another has written it"
    return Told(f"{opening}: {text}.", f"Put {barrier} after each step, outside the branch.")


def word_defect(defect: Defect, source: TeamSource) -> Told:
    place = cited(defect.places, source)
    bracket = f" ({place})" if place else ""
    match defect:
        case WrongResult() if defect.op == GENERATE and not defect.checks[0].hard:
            return _wrong_generation(defect, source, place)
        case WrongResult():
            return _wrong_result(defect, place)
        case SanitizerFinding(hazard=hazard) if hazard.tool == "racecheck":
            return _race(hazard, defect, source)
        case SanitizerFinding(hazard=hazard):
            what, fix = FINDINGS[hazard.tool]
            return Told(
                f"`{hazard.kernel}` {what}{bracket}." if hazard.kernel else f"It fails {hazard.tool}.", fix
            )
        case BrokenRule() if defect.rule.rule == "precision":
            used = listed(defect.rule.formats) or "another format"
            fix = "Use plain floats, and no tensor cores."
            if defect.asked == "TF32":
                fix = (
                    "Use 16×16×8 fragments of `wmma::precision::tf32`, load them from floats in an aligned "
                    "tile, and round their elements with `wmma::__float_to_tf32`."
                )
            return Told(
                f"It multiplies in {used}{bracket}, where the assignment asks for {defect.asked}.", fix
            )
        case BrokenRule():
            problem, fix = BROKEN_RULES.get(defect.rule.rule, TOO_FEW)
            return Told(problem.format(bracket), fix)
        case FailedStep() if defect.needed_arch:
            return Told(f"It needs {defect.needed_arch}, a newer GPU than this one.", "Run it on such a GPU.")
        case FailedStep():
            return Told(f"{STEP_NAMES.get(defect.step, f'It fails {defect.step}')}{bracket}.", "")
    raise NotImplementedError(type(defect).__name__)
