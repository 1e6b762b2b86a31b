"""Whether an edited copy is right: it fails nothing that its variant does not, and its defect is gone."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpt2_prof.diagnoses.correctness.bad_access import BadAccess
from gpt2_prof.exports.hazards import Hazard, distinct_hazards
from gpt2_prof.exports.sanitizer import read_sanitizer
from gpt2_prof.measure.repairs.plan import Repair
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, SANITIZERS, VariantRecord
from gpt2_prof.runs.trials import TrialState
from gpt2_prof.workspace.sources import Sources

VERDICTS = ("passed", "failed")


def checks_for(record: VariantRecord) -> list[str]:
    """Return the checks that a variant's copies take. Only perplexity judges an output changed on purpose."""
    wanted = (*CORRECTNESS_STEPS, "perplexity") if record.changes_output else CORRECTNESS_STEPS
    return [step for step in wanted if step == "verify" or step in record.steps]


@dataclass(frozen=True)
class Checked:
    """What the checks found in one side: the variant in its run, or a copy in the scratch run."""

    run: RunFolder
    record: VariantRecord
    sources: Sources
    nvcc: str | None
    edited: Collection[str] = ()  # a copy's kernels whose code is not the variant's
    unedited: Collection[str] = ()

    def overlooks(self, step: str) -> bool:
        """Whether a check never met one of the edited kernels, so that its silence shows nothing."""
        missed = self.record.steps[step].missed_kernels or ()
        return any(f"`{kernel}`" in name for kernel in self.edited for name in missed)

    def cases(self) -> dict[tuple[object, ...], bool]:
        """Return whether each case of its verification was right. A case's key begins with its op."""
        verification = self.run.verification(self.record.name)
        cases: dict[tuple[object, ...], bool] = {
            (scan.op, scan.site, shape, scan.alignment): shape not in scan.wrong
            for scan in verification.scans
            for shape in (*scan.right, *scan.wrong)
        }
        for check in sorted(verification.checks, key=lambda check: not check.passed):
            cases[check.op, check.site, check.shape, check.alignment] = check.passed
        return cases

    def hazards(self, tool: str) -> list[Hazard]:
        log = read_sanitizer(self.run.sanitizer_log(self.record.name, tool), self.nvcc)
        return distinct_hazards(log, self.record.staged_name)

    def saw_everything(self, tool: str) -> bool:
        """Whether a tool that found something went on to the end. Only racecheck does, unless stopped."""
        return self.record.steps[tool].missed_kernels is not None

    def lines_of(self, hazard: Hazard) -> tuple[str, ...]:
        """Return the hazard's kernel and the text of its lines, which an edit may have moved."""
        places = (hazard.file, hazard.line), (hazard.other_file, hazard.other_line)
        lines = (
            self.sources.text(file).split("\n")[line - 1 : line] for file, line in places if file and line
        )
        return hazard.kernel, *sorted("".join(line).strip() for line in lines)


def _per_kernel(hazards: Iterable[Hazard]) -> Counter[str]:
    return Counter(hazard.kernel for hazard in hazards)


def _fails_more(step: str, variant: Checked, copy: Checked) -> bool:
    if copy.record.state(step) != "failed":
        return False
    if variant.record.state(step) != "failed":
        return True
    if step in SANITIZERS:
        found, known = _per_kernel(copy.hazards(step)), _per_kernel(variant.hazards(step))
        # Which of a kernel's races show depends on the order of its warps.
        return not found or any(name not in known or name not in copy.unedited for name in found - known)
    if step != "verify":
        return True
    before = variant.cases()
    faulty_ops = {case[0] for case, is_right in before.items() if not is_right}
    wrong = (case for case, is_right in copy.cases().items() if not is_right)
    return any(before.get(case, case[0] not in faulty_ops) for case in wrong)


def _is_cured(repair: Repair, variant: Checked, copy: Checked) -> bool:
    """A check that still fails may do so for another defect, which has a repair of its own."""
    step, problem = repair.cures, repair.candidate.problem
    if copy.record.state(step) != "failed":
        return copy.record.state(step) == "passed"
    if not (isinstance(problem, BadAccess) and copy.saw_everything(step)):
        return False
    left, kernel = copy.hazards(step), problem.hazard.kernel
    fewer = _per_kernel(left)[kernel] < _per_kernel(variant.hazards(step))[kernel]
    return fewer and variant.lines_of(problem.hazard) not in map(copy.lines_of, left)


def verdict_on(repairs: Sequence[Repair], variant: Checked, copy: Checked) -> Mapping[str, object] | None:
    """Return the fields of the trial of a copy that makes these repairs. None if it has no verdict."""
    steps, own = checks_for(variant.record), copy.record
    for step in steps:
        if _fails_more(step, variant, copy):
            return {"state": TrialState.WRONG, "reason": f"{step}: {own.steps[step].detail}"}
    unchecked = [step for step in steps if own.state(step) not in VERDICTS]
    needed = (step == "verify" or variant.record.state(step) in VERDICTS for step in unchecked)
    if any(needed) or any(own.steps[step].out_of_time for step in unchecked):
        return None
    if any(repair.cures and copy.overlooks(repair.cures) for repair in repairs):
        return None
    unchecked += [tool for tool in SANITIZERS if own.state(tool) == "passed" and copy.overlooks(tool)]
    for repair in repairs:
        if repair.cures and not _is_cured(repair, variant, copy):
            return {
                "state": TrialState.UNCURED,
                "reason": f"{repair.cures}: {own.steps[repair.cures].detail}",
            }
    return {
        "state": TrialState.KEPT,
        "passes": [step for step in steps if own.state(step) == "passed" and step not in unchecked],
        "still_fails": [step for step in steps if own.state(step) == "failed"],
        "unchecked": unchecked,
    }
