"""The compute-sanitizer steps."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpt2_prof.core import Caveat, InputError, ModelConfig, Topic
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import first_few
from gpt2_prof.exports.sanitizer import API_ERROR, SanitizerLog, read_sanitizer
from gpt2_prof.measure.engine.bare_call import SANITIZED_WINDOW
from gpt2_prof.measure.engine.blame import OUT_OF_MEMORY, outside_cause
from gpt2_prof.measure.engine.child import ChildOutcome
from gpt2_prof.measure.engine.jobs import CallRequest, Launched, PassesJob
from gpt2_prof.measure.engine.task import Command, Task
from gpt2_prof.ops import OPS, REQUIRED_OPS, attention, local_attention
from gpt2_prof.runs.checks import BareCall, Visit
from gpt2_prof.runs.manifest import Settings, Step
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.toolchain.ptx import without_prefix
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.checkpoint import cut_checkpoint, cut_config
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import DECODE, GENERATE, Method, sanitized

SANITIZER_VOCAB = 1000  # with one block: the sanitizers are up to a thousand times slower
FLOOD_BYTES = 50_000
RACE_FLOOD_BYTES = 8 << 20  # racecheck reports each launch, and a later kernel may have another race
CLEARED_OUTPUTS = (
    "initcheck does not see this GPU's TMA stores, so where cuBLAS or a kernel may use them it ran with the "
    "matmul's and attention's outputs cleared first; verification shows that those are written in full."
)


def is_set_up_error(finding: str, outcome: ChildOutcome) -> bool:
    """Whether a finding is a CUDA call that failed on a busy or full GPU, or probed an older driver."""
    excused = not outcome.reached("kernels") or OUT_OF_MEMORY.search(finding) or "cuGetProcAddress" in finding
    return bool(excused and API_ERROR.search(finding))


def sanitized_scenarios(settings: Settings, method: Method | None = None) -> list[Scenario]:
    """Return each of the run's workloads at its own small shapes."""
    most = settings.model.max_positions
    generated = sanitized(settings.model, method) if method else []
    return [
        Scenario(workload=name, phase=phase.name, shape=replace(shape, T=min(shape.T, most)))
        for name in (FORWARD, *settings.workloads)
        for shape in WORKLOADS[name].sanitized_shapes
        for phase in WORKLOADS[name].phases
    ] + [Scenario(workload=GENERATE, phase=phase, shape=shape) for phase, shape in generated]


def sanitized_calls(settings: Settings, uncallable: Sequence[str] = ()) -> list[CallRequest]:
    """Return the ops' calls, at the sizes at which a sanitizer would meet them in a pass.

    In a run without --op only racecheck makes them, and only at the first shape.
    """
    model = cut_config(settings.model, 1, SANITIZER_VOCAB)
    shapes = [scenario.shape for scenario in sanitized_scenarios(settings)][: None if settings.ops else 1]
    own = {local_attention.NAME: [SANITIZED_WINDOW]}
    return [
        CallRequest(op, site, shape, model)
        for op in settings.ops or REQUIRED_OPS
        if op not in uncallable
        for shape in (*own.get(op, ()), *shapes)
        for site in OPS[op].sites(shape, model)
    ]


def _smallest_of_each_op(calls: Sequence[BareCall]) -> list[BareCall]:
    """Return each op's smallest call. racecheck takes ten times as long over all five of the matmul's."""
    own = grouped(calls, lambda call: call.op).values()
    at_first_shape = ([call for call in alike if call.shape == alike[0].shape] for alike in own)
    return [
        min(alike, key=lambda call: sum(buffer.count for buffer in call.buffers.values()))
        for alike in at_first_shape
    ]


def _shortened(call: BareCall) -> BareCall:
    """Return the call with shorter sums, in the same buffers. racecheck's time grows with their length."""
    shorter = {name: min(call.scalars[name] or 0, most) for name, most in OPS[call.op].shorter_sums.items()}
    return call.model_copy(update={"scalars": call.scalars | shorter})


class Sanitizer:
    """One of compute-sanitizer's tools, run on one variant."""

    def __init__(self, tool: str, task: Task, scratch: Path) -> None:
        self.tool, self.task, self.scratch = tool, task, scratch
        self.settings, self.nvcc = task.manifest.settings, task.manifest.tools.get("nvcc")
        self.log = task.run.sanitizer_log(task.variant.name, tool)
        has_tma = int(self.settings.arch.strip("sm_a")) >= 90
        self.clears_outputs = tool == "initcheck" and has_tma and task.variant.may_use_tma
        verification = task.run.verification(task.variant.name)
        self.visits, self.knows_kernels = verification.visits, bool(verification.checks)
        self.op_calls = verification.sanitized_calls
        # racecheck is the slow tool, and what it finds depends on nothing outside an op's own code.
        clean, digests = task.shared.race_free if tool == "racecheck" else {}, task.variant.paths.digests
        self.known = {op: clean[digest] for op, digest in digests.items() if digest in clean}
        self.watched = set[str]().union(*self.known.values())

    def _cut(self, model: ModelConfig) -> Path:
        checkpoint, path = Path(self.settings.checkpoint), self.scratch / f"{model.layers}x{model.vocab}.bin"
        if model == self.settings.model:
            return checkpoint
        return path if path.exists() else cut_checkpoint(checkpoint, path, model.layers, model.vocab)

    def _watch(self, job: PassesJob, only: Sequence[str] = ()) -> ChildOutcome:
        """Run a job under the tool, and add what it finds to the log."""
        # The log is named relative to the child's folder, since `%` in a path is a pattern to these tools.
        part = self.log.with_suffix(".part") if self.log.exists() else self.log
        under: Command = [self.task.tool("compute-sanitizer"), "--tool", self.tool, "--log-file", part.name]
        # From 2026.1 the default also counts the driver's log lines, which harmless probing can write.
        under += ["--report-api-errors", "explicit"]
        job.clear_outputs = self.clears_outputs
        if self.clears_outputs:
            under += ["--kernel-name-exclude", "kns=splitKreduce"]  # cuBLAS reading its own workspace
            for call in (*job.calls, *(visit.call for visit, _ in job.visits if visit.call)):
                call.buffers["out"].zeroed |= bool(OPS[call.op].cleared)
        if self.tool == "racecheck":
            under += ["--print-limit", "0"]
            under += [word for symbol in only for word in ("--kernel-name", f"kns={without_prefix(symbol)}")]
        most_bytes = RACE_FLOOD_BYTES if self.tool == "racecheck" else FLOOD_BYTES

        def flooded(_: ChildOutcome) -> bool:
            """Whether to stop early. Counting a million findings takes minutes, and changes no verdict."""
            is_long = part.exists() and part.stat().st_size > most_bytes
            return is_long and read_sanitizer(part, self.nvcc).verdict == "failed"

        part.unlink(missing_ok=True)
        outcome = self.task.run_passes(job, under=under, slowdown=2, stop=flooded)
        if not part.exists() or not part.stat().st_size:
            if part != self.log and read_sanitizer(self.log, self.nvcc).verdict == "failed":
                return outcome  # the earlier finding stands
            self.log.unlink(missing_ok=True)
            raise self.task.refusal(outcome.ending)
        if part != self.log:
            self.log.write_bytes(self.log.read_bytes() + part.read_bytes())
            part.unlink()
        self.watched.update(*(launched.kernels for launched in outcome.results(Launched)))
        return outcome

    def _usual_job(self) -> PassesJob:
        """Return the passes of a small model or the ops' calls, and one more call of attention.

        racecheck takes ten times as long over a pass, so it gets only what no call can stand for: a cache's.
        """
        job = self.task.passes("sanitizer")
        if not self.settings.ops:
            job.scenarios = sanitized_scenarios(self.settings, self.task.variant.generation)
            job.checkpoint = self._cut(cut_config(self.settings.model, 1, SANITIZER_VOCAB))
        elif not job.calls:
            raise InputError("verification has not laid out the op's calls")
        if self.tool == "racecheck" and self.op_calls:
            job.scenarios = [scenario for scenario in job.scenarios if scenario.phase == DECODE][:1]
            others = [call for call in job.calls if call not in self.op_calls]
            job.calls = [*_smallest_of_each_op(self.op_calls), *others]
        of_attention = [v.call for v in self.visits if v.call and v.call.op == attention.OP.name]
        job.calls += of_attention[:1]  # unlike the usual cases, it has several tiles of keys
        job.calls = [call for call in job.calls if call.op not in self.known] or job.calls[-1:]
        return job

    def _visits_due(self) -> list[Visit]:
        """Return the visits of the kernels that verification launched, and that the tool has not watched."""
        shares = set(self.task.variant.paths.with_shared_memory)  # racecheck looks at nothing else
        due = []
        for visit in self.visits:
            missed = set(visit.kernels) - self.watched
            if kernels := sorted(missed & shares if self.tool == "racecheck" else missed):
                due.append(visit.model_copy(update={"kernels": kernels}))
        return due

    def _with_visits(self, job: PassesJob, visits: Sequence[Visit]) -> PassesJob:
        job.visits_s = self.settings.timeout_s
        for visit in visits:
            forms = [visit]
            if self.tool == "racecheck" and visit.call:  # the full call is made if this launches others
                forms.insert(0, visit.model_copy(update={"call": _shortened(visit.call)}))
            job.visits += [(form, self._cut(visit.model or self.settings.model)) for form in forms]
        return job

    def _watch_all(self) -> ChildOutcome:
        """Watch the usual small cases, and then each other kernel at the smallest case that launches it.

        For racecheck, visits that are passes get a second process, in which it looks at no other kernel.
        """
        in_first = [visit for visit in self._visits_due() if visit.call or self.tool != "racecheck"]
        outcome = self._watch(self._with_visits(self._usual_job(), in_first))
        passes = [visit for visit in self._visits_due() if visit.shape and self.tool == "racecheck"]
        if not (passes and outcome.ending.ok and outcome.reached("done")):
            return outcome
        job = self.task.passes("sanitizer").model_copy(update={"scenarios": [], "calls": []})
        job, so_far = self._with_visits(job, passes), self.log.read_bytes()
        outcome = self._watch(job, only=[kernel for visit in passes for kernel in visit.kernels])
        if outcome.reached("done") or read_sanitizer(self.log, self.nvcc).verdict == "failed":
            return outcome
        # Told to look at only some kernels, the tool has crashed a right program that also calls cuBLAS.
        self.log.write_bytes(so_far)
        return self._watch(job)

    def _failure(self, found: SanitizerLog, outcome: ChildOutcome) -> Step | None:
        """Return the step if the log is not that of a clean run to the end. Raise if there is no verdict."""
        task, log = self.task, self.log
        if found.verdict == "failed" and not is_set_up_error(found.summary, outcome):
            return Step(state="failed", detail=found.summary)
        if found.verdict == "incomplete" and found.excused:
            raise outside_cause(task.step, outcome.ending) or InputError(f"{found.summary}; see {log.name}")
        if found.verdict == "clean" and outcome.ending.ok and outcome.reached("done"):
            return None
        if found.verdict != "incomplete":  # left in place, the log would be read as a verdict
            log = log.replace(log.with_suffix(".no-verdict"))
        task.wait_for(task.variant.name, "memcheck")
        if outcome.in_kernels and not task.variant.sound and not outside_cause(task.step, outcome.ending):
            return Step(state="skipped", detail="the fault that was found earlier ends the program")
        raise outside_cause(task.step, outcome.ending) or InputError(
            f"no verdict: the program {outcome.ending.describe()} ({found.summary}); see {log.name}"
        )

    def run(self) -> Step:
        variant, manifest = self.task.variant, self.task.manifest
        self.log.unlink(missing_ok=True)
        if self.clears_outputs and variant.state("verify") == "failed":
            return Step(
                state="skipped", detail="it can't see TMA stores, and the outputs failed verification"
            )
        outcome = self._watch_all()
        found = read_sanitizer(self.log, self.nvcc)
        missed = variant.paths.names_of(kernel for visit in self._visits_due() for kernel in visit.kernels)
        if failure := self._failure(found, outcome):
            if self.tool == "racecheck" and outcome.reached("done") and self.knows_kernels:
                failure.missed_kernels = missed  # it goes on after a race, so it seems to clear the others
            return failure
        if found.excused:
            manifest.add_caveat(Caveat(f"{self.tool} warns of {variant.name}: {found.excused}"))
        elif self.tool == "racecheck" and variant.state("verify") == "passed":
            for op in {call.op for call in self.op_calls} & variant.paths.digests.keys():
                kernels = self.watched.intersection(variant.paths.kernels.get(op, ()))
                self.task.shared.race_free.setdefault(variant.paths.digests[op], kernels)
        if self.clears_outputs:
            manifest.add_caveat(Caveat(CLEARED_OUTPUTS, Topic.SANITIZER))
        remark = f"; not watched: {first_few(missed).replace('`', '')}" if missed else ""
        return Step(
            state="passed",
            detail=found.summary + remark,
            missed_kernels=missed if self.knows_kernels else None,
        )


def run_sanitizer(tool: str, task: Task) -> Step:
    with tempfile.TemporaryDirectory() as scratch:
        return Sanitizer(tool, task, Path(scratch)).run()
