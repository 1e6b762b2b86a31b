"""What --op asks for: which ops, of which variants, and through which steps."""

from collections.abc import Sequence
from pathlib import Path

from gpt2_prof.core import InputError, Variant
from gpt2_prof.core.words import listed
from gpt2_prof.ops import MODEL_OPS, softmax
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, STEPS
from gpt2_prof.workspace.variants import Workspace


def steps_for(ops: Sequence[str] | None, with_counters: bool) -> tuple[str, ...]:
    """Return a run's steps. With --op there are no rules, which are about a whole folder, and no trace."""
    counters = ["ncu"] if with_counters else []
    return ("build", *CORRECTNESS_STEPS, "timing", *counters) if ops else STEPS


def checked_ops(typed: Sequence[str], generate: Sequence[str] = ()) -> list[str]:
    """Return the names of the ops that were typed, each perhaps as its function or its file."""
    if generate:
        raise InputError("--op measures an op without the model; leave out --generate, or --op")
    known = {
        alias: op.name for op in MODEL_OPS.values() for alias in (op.name, op.function, Path(op.header).stem)
    }
    names = [text.removesuffix(".cuh") for text in typed]
    for name in names:
        if name == softmax.OP.name:
            raise InputError("the course calls the softmax only from attention; use --op attention")
        if name not in known:
            raise InputError(f"there is no op {name!r}; choose from {', '.join(MODEL_OPS)}")
    return list(dict.fromkeys(known[name] for name in names))


def having_ops(
    variants: Sequence[Variant], ops: Sequence[str], workspace: Workspace, typed: bool
) -> list[Variant]:
    """Return the variants that have all the ops. If they were `typed`, refuse any that lacks one."""
    chosen = []
    for variant in variants:
        sources = workspace.sources(variant)
        if not (lacking := [MODEL_OPS[op].function for op in ops if not sources.defines(MODEL_OPS[op])]):
            chosen.append(variant)
        elif typed:
            raise InputError(
                f"{variant.name} has no {lacking[0]} with the course's parameters; "
                "name a variant that has, or leave out --op to verify it through the logits"
            )
    if not chosen:
        raise InputError(f"none of the default variants defines {listed(ops)}; name one that does")
    return chosen
