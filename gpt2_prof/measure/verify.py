"""Verification as the parent sees it: a crash, a hang or an exit() costs one op's cases, and is named."""

import tempfile
import time
from pathlib import Path

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.processes import START_UP_S, Ending, python_module, run_child
from gpt2_prof.measure.blame import outside_cause
from gpt2_prof.measure.diagnosis import HANG, cause_of_fault, diagnose
from gpt2_prof.measure.verify_cases import FORWARD, Event, VerifyJob
from gpt2_prof.runs.records import Check


def read_journal(journal: Path) -> list[Event]:
    whole_lines = journal.read_text().split("\n")[:-1]
    return [Event.model_validate_json(line) for line in whole_lines]


def run_worker(job: VerifyJob, output: Path, timeout_s: float) -> tuple[Ending, list[Event]]:
    with tempfile.TemporaryDirectory() as folder:
        request, journal = Path(folder, "job.json"), Path(folder, "journal")
        request.write_text(job.model_dump_json())
        journal.touch()
        count, since = 0, time.monotonic()

        def overdue() -> bool:
            nonlocal count, since
            events = read_journal(journal)
            if len(events) != count:
                count, since = len(events), time.monotonic()
            return time.monotonic() - since > (timeout_s if events and events[-1].in_kernels else START_UP_S)

        ending = run_child(
            python_module("gpt2_prof.measure.verify_worker", str(request), str(journal)), output, overdue
        )
        return ending, read_journal(journal)


def verify(job: VerifyJob, output: Path, timeout_s: float) -> list[Check]:
    """Raises InputError if the trouble lay outside the kernels, since that is no verdict on them."""
    checks: list[Check] = []
    cases = job.cases
    while cases:
        ending, events = run_worker(job.model_copy(update={"cases": cases}), output, timeout_s)
        finished = [event.check for event in events if event.check]
        checks += finished
        if len(finished) == len(cases):
            break
        trouble = outside_cause("verification", ending)
        if trouble or not events or not events[-1].in_kernels:
            if not all(check.passed for check in checks):
                break  # they are wrong whatever the other cases would show
            raise trouble or InputError(
                f"verification {ending.describe()}; `gpt2prof doctor` checks the set-up"
            )
        case = cases[events[-1].index]
        if ending.status is None and not ending.flooded:
            checks.append(
                case.result(False, problem=f"it hangs: no result after {timeout_s:g} s", cause=HANG)
            )
        else:
            problem = f"the process {ending.describe()}"
            checks.append(case.result(False, problem=problem, cause=cause_of_fault(problem)))
        cases = [later for later in cases[events[-1].index :] if later.op not in (case.op, FORWARD)]
    return diagnose(checks)
