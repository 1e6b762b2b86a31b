"""Finding runs and their variants by the names that a user typed."""

from collections.abc import Sequence
from pathlib import Path

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.words import listed
from gpt2_prof.runs.folder import RunFolder


def variant_name(typed: str) -> str:
    """Return the variant meant by `req_1+kernels_req_3/`, which is how a shell completes a folder."""
    parts = (part.strip().rstrip("/\\").removeprefix("kernels_") for part in typed.split("+"))
    return "+".join(BASELINE if part == "kernels" else part for part in parts)


def is_run(name: str, runs_dir: Path) -> bool:
    try:
        RunFolder.find(name, runs_dir)
    except InputError:
        return False
    return True


def run_with(variants: Sequence[str], name: str | None, runs_dir: Path) -> RunFolder:
    """Return the run of that name, or else the latest whole run that has all these variants."""
    seen: dict[str, None] = {}
    for run in RunFolder.all(runs_dir) if name is None else [RunFolder.find(name, runs_dir)]:
        manifest = run.load()
        if name is not None or not manifest.settings.ops:
            own = dict.fromkeys(record.name for record in manifest.variants)
            if own.keys() >= set(variants):
                return run
            seen |= own
    if not (absent := [variant for variant in variants if variant not in seen]):
        raise InputError(
            f"no run in {runs_dir} has both {listed(variants)}; use `gpt2prof run {' '.join(variants)}`"
        )
    choices = f"choose from {', '.join(seen)}" if seen else "name a run's folder with --run, or make a run"
    if name is not None:
        raise InputError(f"the run {name} has no variant {listed(absent, 'or')}; {choices}")
    raise InputError(
        f"{absent[0]} is not a run folder, and no run in {runs_dir} has such a variant; {choices}"
    )
