"""The verifications of formats 1 and 2, which kept what was found only in `problem` and `cause`."""

import re
from typing import Any

from gpt2_prof.runs.checks import Symptom

SYMPTOMS = {
    "^it hangs": Symptom.HANG,
    "^the process ": Symptom.CRASH,
    "^it writes |^it overwrites ": Symptom.STRAY_WRITE,
    "were never written": Symptom.UNWRITTEN,
    "^the worst row |^RMSE |^the course's strict limit ": Symptom.IMPRECISE,
    "": Symptom.WRONG_VALUES,
}
# How the causes began that named a mistake, and gave its repair after a semicolon.
MISTAKES = (
    *("the scores are ", "the mask is off by one", "the softmax leaves", "the heads' (B, T, C) output"),
    *("the softmax does not subtract", "the row's maximum", "these scores are", "the maximum starts"),
    *("it is GELU's", "it goes wrong only on large", "its epsilon is", "its variance is", "a large mean"),
    *("the window ", "there is no window", "the causal mask", "`inp` has no spare room", "it rounds to TF32"),
    "NH or HS is taken as fixed",
)
BUFFER = re.compile(r"it (?:writes|overwrites) [^`]*`(\w+)`")
GENERATION_STEP = re.compile(r", after the (?:prompt|step at position (\d+))( of a second sequence)?$")


def _with_facts(check: dict[str, Any]) -> dict[str, Any]:
    if check.get("symptom"):
        return check
    problem, cause, facts = check.get("problem", ""), check.get("cause", ""), dict[str, object]()
    if not check.get("passed"):
        facts["symptom"] = next(symptom for words, symptom in SYMPTOMS.items() if re.search(words, problem))
    if cause.startswith(MISTAKES) and "; " in cause:
        facts["mistake"] = dict(zip(("what", "fix"), cause.split("; "), strict=False))
    if stated := BUFFER.match(problem):
        facts["buffer"] = stated[1]
    if stated := GENERATION_STEP.search(problem):
        facts["step"] = {"position": stated[1], "second_sequence": bool(stated[2])}
    return check | {name: fact for name, fact in facts.items() if not check.get(name)}


def upgrade_verification(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"checks": list(map(_with_facts, fields["checks"]))}
