"""The KV cache: judged by generation, since a forward pass runs with it switched off."""

from gpt2_prof.analysis.generation import ATTENTION_PARTS, GenerationResults
from gpt2_prof.core import Shape, Speedup
from gpt2_prof.core.metrics import DRAM_READS, DRAM_WRITES
from gpt2_prof.core.units import duration, size, times
from gpt2_prof.core.words import counted, faster_or_slower, listed, named, sentences
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique
from gpt2_prof.workloads.generate import DECODE, PREFILL, Method, cache_bytes
from gpt2_prof.workspace.generation import method_of

IDEA = (
    "A cache keeps each layer's keys and values, so that a step passes only the new token through the model."
)
NO_CACHE = "no code reads g_kv_cache or g_enable_kv_cache, and gpt2.cuh has no gpt2_step"


def rule(inspection: Inspection) -> Judgement:
    """Whether the cache is right, only verification shows."""
    method = method_of(inspection.build.sources)
    if not method.has_cache:
        return "no", NO_CACHE
    how = (
        "it has its own gpt2_step" if method is Method.OWN_LOOP else "attention goes by the course's globals"
    )
    if inspection.before and method_of(inspection.before.build.sources) is method:
        return "unsure", f"{how}, but so it is in {named(inspection.before.build.sources.variant.name)}"
    return "yes", how


def _steps(generation: GenerationResults, variant: str, base: str, batch: int) -> str | None:
    contexts = generation.planned(DECODE, batch)
    told: list[str] = []
    for shape in dict.fromkeys([contexts[0], contexts[-1]]):
        own, theirs = (generation.of_run(variant).timing(who, DECODE, shape) for who in (variant, base))
        if own:
            gain = f" ({faster_or_slower(Speedup.of(theirs, own))})" if theirs else ""
            told.append(f"{duration(own.ms)} at {shape.length:,}{'' if told else ' tokens of context'}{gain}")
    how = "with its own cache" if base in generation.cached else "recomputing"
    against = f"Against {named(base)} {how}, a" if base in generation.of_run(variant).timed else "A"
    return f"{against} step for {counted(batch, 'sequence')} takes {listed(told)}." if told else None


def _prompt(generation: GenerationResults, variant: str, base: str, shape: Shape) -> str | None:
    own, theirs = (generation.of_run(variant).first_token(who, shape) for who in (variant, base))
    if not (own and theirs):
        return None
    return (
        "The prompt is still computed whole, and fills the cache on the way: the first token takes "
        f"{duration(own.ms)} against {duration(theirs.ms)}, {faster_or_slower(Speedup.of(theirs, own))}."
    )


def _traffic(generation: GenerationResults, variant: str) -> str | None:
    """Compare a step's DRAM traffic with the cache's size, which it should read once."""
    step = next(reversed(generation.profiles(variant, DECODE)), None)
    parts = step.among(ATTENTION_PARTS) if step else []
    moved = [part.counters.dram_bytes if part.counters else None for part in parts]
    if not (step and step.shape and moved and all(moved)):
        return None
    model = generation.results.manifest.settings.model
    total, needed = sum(count or 0 for count in moved), cache_bytes(step.shape, model) / model.layers
    verdict = "so the cache leaves DRAM once; repeated reads that hit in L1 or L2 don't show here"
    if total > 1.5 * needed:
        verdict = (
            f"which is {times(total / needed)} as much, so it copies the cache or reads it more than once"
        )
    elif total < 0.8 * needed:
        verdict = "so the cache is kept in a shorter format, or not all of it is read"
    return (
        f"At {step.shape.length:,} tokens one layer's keys and values are {size(needed)} in FP32, and its "
        f"attention moves {size(total)} through DRAM, {verdict}."
    )


def paragraph(evidence: Evidence) -> str | None:
    generation, variant = GenerationResults(evidence.results), evidence.variant
    method = generation.methods.get(variant)
    if method is None:
        run = "Its run" if evidence.results.manifest.merge else "This run"
        return f"{run} does not generate text with it, so nothing here shows what a cache does."
    if not method.has_cache:
        return "It has no cache that generation could switch on, so it recomputes every token."
    if variant not in generation.timed:
        return sentences(IDEA, "It has no time for generation.")
    base, prompt = evidence.results.variant(variant).against, generation.planned(PREFILL)[0]
    steps = _steps(generation, variant, base, prompt.B)
    return sentences(IDEA, steps, _traffic(generation, variant), _prompt(generation, variant, base, prompt))


TECHNIQUE = Technique(
    "kv-cache",
    (DRAM_READS, DRAM_WRITES),
    paragraph,
    build_rule=rule,
    may_keep_kernels=True,
    in_forward_pass=False,
)
