"""What each step does for one variant. It returns its verdict, or raises InputError when it has none."""

from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from gpt2_prof.core import InputError
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.core.processes import START_UP_S
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.engine.blame import outside_cause
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import PeersJob, peer_environment
from gpt2_prof.measure.engine.task import TIMING_ROUNDS, Company, StepRunner, Task
from gpt2_prof.measure.profile.profilers import run_ncu, run_nsys
from gpt2_prof.measure.sweep.step import run_sweep
from gpt2_prof.measure.text.perplexity import run_perplexity
from gpt2_prof.measure.timing.op_timing import run_op_timing, verdict_on_ending
from gpt2_prof.measure.timing.window import run_window
from gpt2_prof.measure.verify.sanitize import run_sanitizer
from gpt2_prof.measure.verify.step import run_verify
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS, SWEEP, Step
from gpt2_prof.runs.timings import Measurement, Rounds, Timings
from gpt2_prof.workloads import WORKLOADS


def _rounds_for(measured: Measurement, budget_s: float) -> int:
    """Return how many rounds fit into the budget. Each makes at least two passes."""
    return 1 if measured.estimated else int(1000 * budget_s // (2 * median(measured.ms)))


def run_timing(task: Task, device: str = "cuda") -> Step:
    """Time a variant. Each round is a new process, whose memory layout and clocks add to the noise."""
    if task.manifest.settings.ops:
        return run_op_timing(task, device)
    timing, budget_s = Rounds(rounds=[]), task.manifest.settings.budget_s
    for number in range(TIMING_ROUNDS):
        job = task.passes("timing").model_copy(update={"count_printing": number == 0})
        ended = {(done.phase, done.shape) for done in timing.rounds if _rounds_for(done, budget_s) <= number}
        job.scenarios = [case for case in job.scenarios if (case.phase, case.shape) not in ended]
        if number and not job.scenarios:
            break
        try:
            outcome = task.run_passes(job)
        except OutOfTime:
            if number:  # one round is a result
                break
            raise
        if crash := verdict_on_ending(task, outcome, may_be_kernels=outcome.reached("kernels")):
            return crash
        timing.rounds += [
            measured.model_copy(update={"variant": task.variant.name})
            for measured in outcome.results(Measurement)
        ]
    write_record(task.run.record(task.variant.name, "timing"), timing)
    counts: Counter[str] = Counter()
    for measured in timing.rounds:
        counts[WORKLOADS[measured.workload].unit] += len(measured.ms)
    return Step(state="passed", detail=", ".join(f"{count} {unit}" for unit, count in counts.items()))


def run_peers(run: RunFolder, company: Company) -> Step:
    """Measure the GPU's ceilings and PyTorch's times, once for the whole run."""
    manifest = run.load()
    job = PeersJob(
        ceilings_library=run.ceilings_library,
        checkpoint=Path(manifest.settings.checkpoint),
        scenarios=manifest.settings.scenarios,
        with_fp16=any(variant.pass_in_halves for variant in manifest.variants),
        turns=company.turns,
    )
    outcome = run_in_child(job, run.path / "peers.out", START_UP_S, env=peer_environment())
    if not outcome.reached("done"):
        unexplained = InputError(
            f"measuring the ceilings and PyTorch {outcome.ending.describe()}; see peers.out"
        )
        raise outside_cause("timing PyTorch", outcome.ending) or unexplained
    write_record(run.peers, outcome.results(Timings)[0])
    return Step(state="passed")


RUNNERS: dict[str, StepRunner] = {
    "verify": run_verify,
    **{tool: partial(run_sanitizer, tool) for tool in SANITIZERS},
    "perplexity": run_perplexity,
    "timing": run_timing,
    "window": run_window,
    "nsys": run_nsys,
    "ncu": run_ncu,
    SWEEP: run_sweep,
}
