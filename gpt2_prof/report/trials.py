"""What the trial of a repair found, in words."""

from collections.abc import Iterator
from pathlib import Path

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import TextTable, at, faster_or_slower, first_few, listed, named, sentences
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.diagnoses.slowdown import FirstTime
from gpt2_prof.diagnoses.tried import is_refuted, kept_trial, trials_of
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.runs.trials import TOGETHER, GaugeMove, RepairTrial, TrialGain, TrialState
from gpt2_prof.techniques.effects import from_to
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import DECODE

MOVED = 0.95  # a gauge has moved if it falls below this share of what it was
PHASES = {FORWARD: "a pass", DECODE: "a step of decoding"}
EDITS = {  # by a trial's kind
    "barrier": "adding barriers",
    "buffer": "keeping the buffers",
    "float": "computing in float",
    "handle": "keeping one handle",
    "padding": "padding the rows",
    "printf": "removing the printing",
    "restrict": "adding `__restrict__`",
    "swap": "swapping the indices",
    "synchronize": "removing those calls",
    "tf32": "asking for TF32",
    "tile": "another tile size",
}


def patch_path(run: RunFolder | None, trial: RepairTrial) -> Path | None:
    """Return a kept trial's patch. A packed or merged run has none."""
    path = run.patches / Path(trial.patch).name if run and trial.patch else None
    return path if path and path.is_file() else None


def _subject(gain: TrialGain) -> str:
    names, phase = first_few([f"`{name}`" for name in gain.subjects]), PHASES.get(gain.phase, "the prompt")
    by_mode = {
        "timer": phase,
        "trace": f"the traced time of {names} in {phase}",
        "call": f"a call of {names}",
    }
    return by_mode[gain.mode] + at(gain.shape)


def _change(gain: TrialGain) -> str:
    times = f"from {duration(gain.before_ms)} to {duration(gain.after_ms)}"
    return f"{_subject(gain)} went {times} ({faster_or_slower(gain.speedup)})"


def _times(trial: RepairTrial, gpu: str) -> str:
    changes = [_change(gain) for gain in sorted(trial.gains, key=lambda gain: gain is not trial.main_gain)]
    return f"On {gpu}, {', and '.join(changes)}." if changes else ""


def _gauge(move: GaugeMove) -> str:
    values = f"from {move.before_text} to {move.after_text}{at(move.shape)}"
    if move.after < MOVED * move.before:
        return f"Its gauge, {move.label}, fell {values}."
    return f"Its gauge, {move.label}, went {values}, so the gain has another cause."


def _checks(trial: RepairTrial, variant: str) -> Iterator[str]:
    if trial.still_fails:
        if trial.cures:
            yield f"This finding of {trial.cures} is gone."
        yield f"It still fails {listed(trial.still_fails)}, as {named(variant)} does, but nothing more."
    else:
        yield f"It passes {listed(trial.passes)}."
    if trial.unchecked:
        yield f"There is no verdict from {listed(trial.unchecked, 'or')}."


def _shared_files(trial: RepairTrial, record: VariantRecord, manifest: Manifest) -> str:
    own = {record.origins.get(place.file) for place in trial.places}
    others = [v.name for v in manifest.asked_for if v.name != record.name and own & set(v.origins.values())]
    return f"The patch also reaches {first_few(others)}, where it was not tried." if others else ""


def found_by(trial: RepairTrial, record: VariantRecord, manifest: Manifest) -> str:
    """Return the sentences on what became of an edit. They follow its summary."""
    times = _times(trial, manifest.gpu.name if manifest.gpu else "this GPU")
    if trial.kept:
        gauge = _gauge(trial.gauge) if trial.gauge else ""
        checks = _checks(trial, record.name)
        return sentences(times, gauge, *checks, _shared_files(trial, record, manifest), _left_out(trial))
    return {
        TrialState.OUTDONE: "Another edit gained more.",
        TrialState.NO_GAIN: sentences("That gained nothing.", times),
        TrialState.SAME_CODE: "That compiles to the same code.",
        TrialState.UNCOMPILABLE: f"That does not compile ({trial.reason}).",
        TrialState.WRONG: f"That fails a check ({trial.reason}).",
        TrialState.UNCURED: f"That does not repair it ({trial.reason}).",
        TrialState.CONFLICT: sentences("No two of them go together.", _left_out(trial)),
    }[trial.state]


def _left_out(trial: RepairTrial) -> str:
    return f"{trial.reason}." if trial.reason else ""


def saving_of(trial: RepairTrial) -> str:
    """Return text such as "saves 2 ms at 4×64", or nothing."""
    gain = trial.main_gain
    return f"saves {duration(gain.saved_ms)}{at(gain.shape)}" if gain and gain.saved_ms > 0 else ""


def _took(gain: TrialGain, results: Results) -> str:
    subject = _subject(gain)
    if gain.mode == "timer" and gain.phase == FORWARD:
        subject = "the pass" + ("" if results.shapes == [gain.shape] else at(gain.shape))
    return f"took {subject} {from_to(gain.before_ms, gain.after_ms)}"


def _verified(trial: RepairTrial) -> str:
    if trial.still_fails or "verify" not in trial.passes:
        return "with no new failure"
    return "and it then verified" if trial.cures else "and it still verified"


def tried_repair(problem: Problem, first_time: FirstTime) -> str | None:
    """Return a report's sentence on the trial of a problem's repair.

    An edit is kept only if it fails no new check. The first such sentence in a report says so.
    """
    futile = (t for t in trials_of(problem) if t.state is TrialState.NO_GAIN and is_refuted(problem))
    if not (trial := kept_trial(problem) or next(futile, None)):
        return None
    edit = EDITS.get(trial.kind, "the repair")
    if not trial.kept:
        return f"In a copy that gpt2prof edited, {edit} gained nothing."
    did = [f"cleared this finding of {trial.cures}"] if trial.cures else []
    did += [_took(gain, problem.case.results)] if (gain := trial.main_gain) and gain.saved_ms else []
    if not did:
        return None
    if first_time("an edited copy"):
        return f"In a copy that gpt2prof edited, {edit} {listed(did)}, {_verified(trial)}."
    return f"In gpt2prof's copy, {edit} {listed(did)}."


def all_repairs(results: Results, variant: str) -> str | None:
    """Return a report's sentence on the trial that made several of a variant's repairs at once."""
    for trial in results.manifest.record(variant).trials:
        if trial.kind == TOGETHER and trial.kept and (gain := trial.main_gain) and gain.saved_ms > 0:
            return f"Together, {len(trial.members)} of gpt2prof's edits {_took(gain, results)}."
    return None


def _result(trial: RepairTrial) -> str:
    if not trial.kept:
        words = {TrialState.UNCOMPILABLE: "does not compile", TrialState.WRONG: "fails a check"}
        return words.get(trial.state, trial.state.replace("-", " "))
    cure = trial.cures and f"removes a finding of {trial.cures}"
    failing = f"still fails {listed(trial.still_fails)}" if trial.still_fails else ""
    return "; ".join(filter(None, [cure, saving_of(trial), failing])) or "kept"


def trials_table(manifest: Manifest) -> TextTable:
    """Return a row for each edit that was tried and not outdone."""
    rows = [
        [record.name, trial.kind, _result(trial), trial.patch]
        for record in manifest.variants
        for trial in sorted(record.trials, key=lambda t: (not t.kept, t.kind == TOGETHER, -t.saved_ms))
        if trial.state is not TrialState.OUTDONE
    ]
    return ["Variant", "Repair", "Result", "Patch"], rows
