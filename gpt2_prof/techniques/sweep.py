"""A configuration sweep: a script that tries many settings, and the kernels with the best of them."""

import re

from gpt2_prof.core.metrics import GRID_SIZE, OCCUPANCY, REGISTERS
from gpt2_prof.core.units import size
from gpt2_prof.core.words import counted, first_few, listed, named, sentences
from gpt2_prof.source.constants import constants_in
from gpt2_prof.techniques.effects import occupancy_shift, outcome, where
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, moved
from gpt2_prof.workspace.scripts import python_error, script_text, scripts_in

LOOP = re.compile(
    rb"^[^#\n]*(?:\b(?:for|while)\b|gpt2prof sweep|tune_kernel)|^#SBATCH\s+(?:--array|-a)", re.M
)


def rule(inspection: Inspection) -> Judgement:
    scripts = scripts_in(inspection.folder)
    if not scripts:
        return "no", f"{inspection.folder.name}/ holds no script; put the one that ran the sweep there"
    looping = [name for name, path in scripts.items() if LOOP.search(script_text(path))]
    if not looping:
        return "unsure", f"no loop over settings was recognised in {first_few(list(scripts))}"
    for name in looping:
        if name.endswith(".py") and (error := python_error(scripts[name])):
            return "unsure", f"{name} is not valid Python: {error}"
    return "yes", f"the folder holds {first_few(looping)}, with a loop; gpt2prof has not run it"


def _settings(evidence: Evidence) -> str | None:
    change, sources = evidence.changes[-1], evidence.results.sources
    before, after = (
        {
            name: value
            for file in change.edited
            for name, value, is_default in constants_in(texts.get(file, ""))
            if value.isdigit() and not is_default
        }
        for texts in (sources[change.before.variant].texts, sources[change.after.variant].texts)
    )
    changed = [
        f"`{name}` from {before[name]} to {value}"
        for name, value in after.items()
        if before.get(name, value) != value
    ]
    return f"Against {named(change.before.variant)}, it changes {listed(changed[:4])}." if changed else None


def paragraph(evidence: Evidence) -> str | None:
    idea = "This is the configuration that the sweep kept, and none of the others."
    if not (pairs := evidence.counted_pairs):
        return sentences(idea, _settings(evidence))
    _, before, new, after = pair = max(pairs, key=lambda pair: abs(pair.old.ms - pair.new.ms))
    moves = (
        moved("a block", before.threads, after.threads, lambda n: counted(n, "thread")),
        moved("the grid", before.blocks, after.blocks, lambda n: counted(n, "block")),
        moved("a block's shared memory", before.shared_bytes or None, after.shared_bytes, size),
    )
    launch = listed(filter(None, moves))
    return sentences(
        idea,
        _settings(evidence),
        launch and f"In {where(new)}, {launch}.",
        outcome(pair),
        occupancy_shift(before, after),
    )


TECHNIQUE = Technique(
    "configuration-sweep",
    (GRID_SIZE, REGISTERS, OCCUPANCY),
    paragraph,
    build_rule=rule,
    may_keep_kernels=True,
)
