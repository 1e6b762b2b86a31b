"""A run's jobs and steps as the user sees them, once or until they end."""

import time

from gpt2_prof.cluster.ledger import receipts
from gpt2_prof.cluster.stages import ran_out_of_time, stages_of
from gpt2_prof.cluster.status import Statuses, job_statuses
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.processes import Say
from gpt2_prof.core.words import TextTable, sentences
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import EXTRA_STEPS, STEPS, Manifest, Step, VariantRecord

FILE_POLL_S = 2
FIRST_SLURM_POLL_S, LATER_SLURM_POLL_S = 30, 60
NOT_LISTED = "not listed"


def any_active(statuses: Statuses) -> bool:
    return any(status.may_be_active for status in statuses.values())


def job_table(statuses: Statuses) -> TextTable:
    rows = [[stage, s.job.id or "?", s.state or NOT_LISTED, s.explanation] for stage, s in statuses.items()]
    return ["job", "id", "Slurm", "meaning"], rows


def step_table(manifest: Manifest, statuses: Statuses) -> TextTable:
    """Return each step's state, with a column for each variant, so that the default five fit a line."""
    abandoned = bool(statuses) and not any_active(statuses)

    def shown(state: str) -> str:
        return "interrupted" if state == "running" and abandoned else state

    def cell(variant: VariantRecord, step: str) -> str:
        state = variant.state(step)
        return "skipped" if state == "pending" and not manifest.can_profile(variant) else shown(state)

    extra = (step for step in EXTRA_STEPS if any(step in variant.steps for variant in manifest.variants))
    steps = (*STEPS, *extra) if manifest.kind == "whole" else manifest.variants[0].steps
    rows = [[step, *(cell(variant, step) for variant in manifest.variants)] for step in steps]
    if manifest.peers:
        rows.append(["peers", shown(manifest.peers.state)])
    if manifest.repairs:
        rows.append(["repairs", shown(manifest.repairs.state)])
    return ["step", *(variant.name for variant in manifest.variants)], rows


def _labelled_steps(manifest: Manifest) -> dict[str, Step]:
    steps = {f"{v.name} {name}": step for v in manifest.variants for name, step in v.steps.items()}
    return steps | ({"peers": manifest.peers} if manifest.peers else {})


def step_problems(manifest: Manifest) -> list[str]:
    """Return each distinct failure or refusal once, after the steps that met it."""
    steps = _labelled_steps(manifest)
    troubled = (label for label, step in steps.items() if step.state in ("failed", "unavailable"))
    met = grouped(troubled, lambda label: f"{steps[label].state}. {steps[label].detail}")
    return [f"{', '.join(labels)}: {problem}" for problem, labels in met.items()]


def _time_ran_out(manifest: Manifest) -> bool:
    return any(ran_out_of_time(manifest, stage) for stage in stages_of(manifest))


def next_action(run: RunFolder, manifest: Manifest, statuses: Statuses) -> str:
    resume = f"`gpt2prof {'submit' if run.slurm.is_dir() else 'run'} --resume {run.path.name}`"
    if any_active(statuses):
        return "`gpt2prof status --wait` follows the jobs; `gpt2prof cancel` stops them."
    if not any(map(manifest.can_profile, manifest.variants)):
        return "Correct the kernels, then submit again."
    if manifest.unfinished and not manifest.has_current_libraries:
        return f"It was begun by gpt2prof {manifest.tool_version}, and can't be continued. Start a new run."
    report = f"gpt2prof report {run.path.name} --team NAME" if manifest.kind == "whole" else ""
    if _time_ran_out(manifest) and manifest.can_resume:
        has_results = report and any(v.state("verify") in ("passed", "failed") for v in manifest.variants)
        return sentences(
            "Time ran out, so the steps named above are missing.",
            has_results and f"`{report}` writes a report without them now.",
            f"To get them, use {resume}: only what is missing will run.",
        )
    if manifest.unfinished:
        again = "Submit" if run.slurm.is_dir() else "Start it"
        return f"{again} again, or use {resume}: only what is missing will run."
    lacks_results = any(step.state == "unavailable" for step in _labelled_steps(manifest).values())
    if lacks_results and manifest.can_resume:
        return f"Some steps have no result. Once the cause is mended, {resume} tries those again."
    return report and f"Next: {report}"


def require_jobs_succeeded(manifest: Manifest, statuses: Statuses) -> None:
    """Raise if a job failed, or was stopped and the run has not been finished some other way."""
    for stage, status in statuses.items():
        if stage == "repairs":  # the run is whole without it
            continue
        if status.outcome != "done" and (manifest.unfinished or status.outcome == "failed"):
            ours = status.outcome == "failed" and any(map(manifest.can_profile, manifest.variants))
            error = InputError if ours and not status.out_of_time else CheckFailed
            raise error(f"the {stage} job did not succeed: {status.explanation}")


def require_time_sufficed(manifest: Manifest) -> None:
    """Raise if steps are missing for lack of time. The job was cut short, though it ended by itself."""
    if _time_ran_out(manifest):
        raise CheckFailed("a job ran out of time, so the run is not complete")


def follow(run: RunFolder, say: Say) -> Statuses:
    """Tell each change until no job is left.

    Files are read often. Slurm is asked once a minute, and when a job has begun or ended.
    """

    def tell(label: str, news: str) -> None:
        if told.get(label) != news:
            told[label] = news
            say(f"{time.strftime('%H:%M:%S')} {label}: {news}")

    def step_news() -> dict[str, str]:
        manifest = run.load()
        steps = _labelled_steps(manifest) | ({"repairs": manifest.repairs} if manifest.repairs else {})
        return {label: f"{step.state}. {step.detail}".rstrip(". ") for label, step in steps.items()}

    told = step_news()
    interval = FIRST_SLURM_POLL_S
    while True:
        seen, statuses = receipts(run), job_statuses(run)
        for stage, status in statuses.items():
            tell(f"{stage} job {status.job.id or '?'}", f"{status.state or NOT_LISTED}; {status.explanation}")
        if not any_active(statuses):
            return statuses
        for _ in range(interval // FILE_POLL_S):
            time.sleep(FILE_POLL_S)
            changed = receipts(run) != seen
            for label, news in step_news().items():
                tell(label, news)
            if changed:
                break
        interval = LATER_SLURM_POLL_S
