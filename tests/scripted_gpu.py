"""A recorded run with its sources in place, and steps that play the GPU for edited copies of those.

Each edit puts a numbered instruction into a kernel. nvcc is the real one, and the steps read the numbers.
"""

import re
import shutil
from collections import Counter

from recorded_runs import copy_with_workspace

from gpt2_prof.core.records import write_record
from gpt2_prof.diagnoses.mechanical import RepairCandidate
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import FORMAT, SANITIZERS, Step
from gpt2_prof.runs.sources import read_source_texts
from gpt2_prof.runs.timings import Measurement, Rounds
from gpt2_prof.source.edits import Replacement, SourceEdit
from gpt2_prof.workspace.sources import Sources

RECORDED = RunFolder.example("first_attempt")
MATMUL = "kernels/matmul.cuh"
PASS_MS = 100


def stored_run(home, checkpoint):
    """Return the recording as a run of today's in a workspace, whose files are the texts that it kept."""
    run = copy_with_workspace(RECORDED, home / "gpt2prof-runs" / "run", home)
    manifest = run.load()
    texts = read_source_texts(run, manifest).by_hash
    manifest.format, manifest.settings.checkpoint = FORMAT, str(checkpoint)
    manifest.repairs, manifest.seconds = Step(), 10_000
    for record in manifest.variants:
        record.trials = []
        contents = {name: texts[digest].encode() for name, digest in record.files.items()}
        Sources(record.variant, contents, {}).stage(run.sources(record.name))
    run.save(manifest)
    return run


def marking(results, variant, number, file=MATMUL, code=None):
    """Return an edit of the file's first kernel. Two with the same number overlap if one has `code`."""
    text = results.sources[variant].texts[file]
    at = text.index("{", text.index("__global__"))
    added = f'asm volatile("pmevent {number};");' if code is None else code
    change = (
        Replacement(at + 1, at + 1, f"\n{added}") if code is None else Replacement(at, at + 1, "{" + added)
    )
    return SourceEdit(f"Add mark {number}.", {file: [change]})


def candidate(kind, variant, edits, problem=None, gauge=None):
    return RepairCandidate(kind, variant, edits, ["matmul"], problem, 1.0, gauge)


class ScriptedGpu:
    """A copy does what its variant did in the recording, but for what is set here by its marks."""

    def __init__(self):
        self.ms = {}  # by a set of marks, the time of a pass
        self.wrong = set()  # the marks with which verification fails
        self.race_free = {}  # by mark, the kernel whose races it removes
        self.missed = []  # the kernels that racecheck does not watch; None if it is stopped
        self.calls = Counter()
        self.runners = {"verify": self.verify, "timing": self.timing, "nsys": self.export, "ncu": self.export}
        self.runners |= dict.fromkeys(SANITIZERS, self.sanitize)

    def marks(self, task):
        texts = (path.read_text() for path in task.run.sources(task.variant.name).rglob("*.cuh"))
        marks = frozenset(int(number) for text in texts for number in re.findall(r"pmevent (\d+)", text))
        self.calls[task.step, marks] += 1
        return marks

    def of_step(self, step):
        return {marks: count for (name, marks), count in self.calls.items() if name == step}

    @staticmethod
    def recorded(task):
        return RECORDED.load().record(task.variant.name.partition("@")[0])

    def timing(self, task):
        ms = self.ms.get(self.marks(task), PASS_MS)
        rounds = [Measurement(**dict(case), ms=[ms] * 3) for case in task.scenarios("timing") * 2]
        write_record(task.run.record(task.variant.name, "timing"), Rounds(rounds=rounds))
        return Step(state="passed")

    def verify(self, task):
        record = self.recorded(task)
        verification, step = RECORDED.verification(record.name), record.steps["verify"]
        if self.marks(task) & self.wrong:
            check = next(check for check in verification.checks if check.passed)
            check.passed, step = False, Step(state="failed", detail="a planted failure")
        write_record(task.run.record(task.variant.name, "verify"), verification)
        return step

    def sanitize(self, task):
        record, cured = self.recorded(task), [self.race_free.get(mark) for mark in self.marks(task)]
        log = RECORDED.sanitizer_log(record.name, task.step).read_text()
        findings = re.split(r"(?m)^(?==+ (?:Error: |Warning: )?(?:Race reported|RACECHECK SUMMARY))", log)
        left = [text for text in findings if not any(kernel and kernel in text for kernel in cured)]
        task.run.sanitizer_log(task.variant.name, task.step).write_text("".join(left))
        is_clean = task.step == "racecheck" and not any("Race reported" in text for text in left)
        step = Step(state="passed") if is_clean else record.steps[task.step]
        return step.model_copy(update={"missed_kernels": self.missed}) if task.step == "racecheck" else step

    def export(self, task):
        self.marks(task)
        record = self.recorded(task)
        task.variant.ncu_skips_launches = record.ncu_skips_launches
        for path in RECORDED.results(record.name).glob(f"{task.step}.*"):
            shutil.copy(path, task.run.results(task.variant.name))
        return record.steps[task.step]
