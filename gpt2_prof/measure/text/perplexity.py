"""The step that prices a changed output: the perplexity of real text, against the unchanged model's."""

import json
from collections.abc import Sequence
from pathlib import Path

from gpt2_prof.core import ModelConfig
from gpt2_prof.core.files import PACKAGE
from gpt2_prof.core.records import write_record
from gpt2_prof.core.units import number
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import PerplexityJob, Remark, peer_environment
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.timing.op_timing import ended_early
from gpt2_prof.measure.timing.window import WINDOWED, failures_of
from gpt2_prof.ops.local_attention import WINDOW
from gpt2_prof.runs.manifest import RUINOUS_FACTOR, Step, is_ruined
from gpt2_prof.runs.records import Perplexities, Perplexity, Scored
from gpt2_prof.workloads.weights import RANDOM

# A compute node has no network, and a checkpoint has no tokenizer, so the text's tokens ship with it.
TEXT, TOKENS = (PACKAGE / f"measure/text/corpus/tom_sawyer.{suffix}" for suffix in ("txt", "json"))
MOST_DRIFT = 1.01  # between the kernel's perplexity and the reference window's, which do the same sums
NAMES = {Scored.PASS: "its pass", Scored.DECODING: "its decoding", Scored.KERNEL: "its window"}


def _subjects(task: Task) -> list[Scored]:
    variant, subjects = task.variant, []
    if variant.changes_output:
        subjects += [Scored.PASS, Scored.DECODING] if variant.has_cache else [Scored.PASS]
    window_matters = task.manifest.settings.model.max_positions > WINDOW + 2
    if WINDOWED in variant.optional_ops and window_matters and not failures_of(task, WINDOWED):
        subjects += [Scored.WINDOW, Scored.WINDOW_AND_FIRST, Scored.KERNEL]
    return subjects


def _verdict(scores: dict[Scored, Perplexity], subjects: Sequence[Scored]) -> Step:
    """Judge the scores. The window's own cost is no fault, since the course has defined the window."""
    if lost := [subject for subject in subjects if subject not in scores]:
        whose = NAMES.get(lost[0], "the reference")
        return Step(
            state="failed",
            detail=f"on real text {whose} gives NaN or infinity; perhaps the later layers' scores overflow "
            "a softmax that does not subtract each row's largest",
        )
    own = [scores[subject] for subject in subjects if subject in NAMES]
    told = "; ".join(
        f"{NAMES[score.subject]} scores {number(score.perplexity)} "
        f"against the model's {number(score.reference)}"
        for score in own
    )
    if any(map(is_ruined, own)):
        return Step(
            state="failed", detail=f"{told}; beyond a factor of {RUINOUS_FACTOR}, the output is ruined"
        )
    kernel, window = scores.get(Scored.KERNEL), scores.get(Scored.WINDOW)
    if kernel and window and not 1 / MOST_DRIFT <= kernel.perplexity / window.perplexity <= MOST_DRIFT:
        return Step(
            state="failed",
            detail=f"{told}, but a right window scores {number(window.perplexity)}, "
            "so it is wrong on some layer's values",
        )
    return Step(state="passed", detail=told)


def run_perplexity(task: Task, device: str = "cuda", tokens: Sequence[int] | None = None) -> Step:
    """Score the text that ships, or else `tokens`, with each of the variant's changes to the output."""
    settings, name = task.manifest.settings, task.variant.name
    if settings.weights == RANDOM:
        return Step(state="skipped", detail="random weights predict no text, with or without a change")
    if tokens is None and settings.model.vocab != ModelConfig().vocab:
        return Step(state="skipped", detail="the text is in GPT-2's tokens, and these weights have others")
    if not (subjects := _subjects(task)):
        reason = (
            "windowed attention failed verification"
            if failures_of(task, WINDOWED)
            else "the model is no longer than the window"
        )
        return Step(state="skipped", detail=reason)
    job = PerplexityJob(
        library=task.run.library(name),
        checkpoint=Path(settings.checkpoint),
        tokens=list(tokens) if tokens else json.loads(TOKENS.read_bytes()),
        subjects=subjects,
        device=device,
    )
    outcome = run_in_child(job, task.output, settings.timeout_s, env=peer_environment())
    crash, scores = ended_early(task, outcome), outcome.results(Perplexity)
    if remarks := outcome.results(Remark):
        return Step(state="skipped", detail=remarks[0].text)
    write_record(task.run.record(name, "perplexity"), Perplexities(scores=scores))
    return crash or _verdict({score.subject: score for score in scores}, subjects)
