"""A run as its records show it. A failure in them counts whatever the manifest says."""

from contextlib import suppress

from gpt2_prof.core import InputError
from gpt2_prof.exports.sanitizer import read_sanitizer
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import RUINOUS_FACTOR, SANITIZERS, Manifest, Step, VariantRecord, is_ruined
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.records import Perplexities
from gpt2_prof.runs.rule_results import Rules

EMPTY = Step(state="unavailable", detail="its record holds no usable result")
RUINED = Step(
    state="failed", detail=f"its perplexity is beyond a factor of {RUINOUS_FACTOR} from the model's"
)


def _failed(problems: list[str]) -> Step | None:
    return Step(state="failed", detail=problems[0]) if problems else None


def _recorded(run: RunFolder, variant: VariantRecord, step: str, nvcc: str | None) -> Step | None:
    """Return the step as its record shows it, or None if that has nothing against the manifest."""
    name, passed = variant.name, variant.state(step) == "passed"
    if step in SANITIZERS:
        log = read_sanitizer(run.sanitizer_log(name, step), nvcc)
        # A step that never ended may have logged only a CUDA call that the set-up made fail.
        return _failed([log.summary]) if log.verdict == "failed" and (passed or log.tool) else None
    path = run.record(name, step)
    if step == "rules":
        return _failed([rule.message for rule in read_stored(path, Rules).results if rule.level == "failure"])
    if step == "verify":
        checks = run.checks(name)
        if passed and path.is_file() and not checks:
            return EMPTY
        return _failed([check.describe() for check in checks if not check.passed])
    scores = read_stored(path, Perplexities).scores
    if not (scores and all(score.is_usable for score in scores)):
        return EMPTY if passed else None
    return RUINED if any(map(is_ruined, scores)) else None


class JudgedRun(RunFolder):
    """A run folder whose manifest is corrected by its records as it loads. Never save that manifest."""

    def load(self) -> Manifest:
        manifest = super().load()
        for variant in manifest.variants:
            nvcc = manifest.nvcc_of(variant.name)
            for step in ("rules", "verify", *SANITIZERS, "perplexity"):
                with suppress(InputError, OSError):  # the database accounts for a lost or damaged record
                    if variant.state(step) != "failed" and (shown := _recorded(self, variant, step, nvcc)):
                        variant.steps[step] = shown
        return manifest
