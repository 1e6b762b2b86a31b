"""The KV cache: judged by generation, since a forward pass runs with it switched off."""

from gpt2_prof.analysis.generation import ATTENTION_PARTS, GenerationResults
from gpt2_prof.core import Shape, Speedup
from gpt2_prof.core.metrics import DRAM_READS, DRAM_WRITES
from gpt2_prof.core.units import duration, size
from gpt2_prof.core.words import named, sentences
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique
from gpt2_prof.workloads.generate import DECODE, PREFILL, Method, cache_bytes
from gpt2_prof.workspace.generation import method_of

OTHER_GAIN = 1.1  # a cache can only add to the prompt's time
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
        own, theirs = (generation.timing(who, DECODE, shape) for who in (variant, base))
        if own:
            against = f" against {duration(theirs.ms)}" if theirs else ""
            where = f"at {shape.length:,}" if told else f"at a context of {shape.length:,} tokens"
            told.append(f"{duration(own.ms)}{against} {where}")
    why = "A step passes only each sequence's new token through the model"
    return f"{why}, and takes {', and '.join(told)} @{{decode}}." if told else None


def _prompt(generation: GenerationResults, variant: str, base: str, shape: Shape) -> str | None:
    own, theirs = (generation.first_token(who, shape) for who in (variant, base))
    if not (own and theirs):
        return None
    times_of = f"{duration(own.ms)} against {duration(theirs.ms)}"
    speedup = Speedup.of(theirs, own)
    if speedup.verdict == "faster" and speedup.ratio > OTHER_GAIN:
        return f"The prompt is faster too, {times_of}, so part of the gain comes from other changes."
    return f"The prompt is still computed whole, in {times_of}."


def _traffic(generation: GenerationResults, variant: str) -> str | None:
    """Compare a step's DRAM traffic with the cache's size, which it should read once."""
    step = next(reversed(generation.profiles(variant, DECODE)), None)
    parts = step.among(ATTENTION_PARTS) if step else []
    moved = [part.counters.dram_bytes if part.counters else None for part in parts]
    if not (step and step.shape and moved and all(moved)):
        return None
    model = generation.results.manifest.settings.model
    total, needed = sum(count or 0 for count in moved), cache_bytes(step.shape, model) / model.layers
    verdict = "the cache leaves DRAM once"
    if total > 1.5 * needed:
        verdict = "it copies the cache or reads it more than once"
    elif total < 0.8 * needed:
        verdict = "the cache has a shorter format, or not all of it is read"
    return (
        f"At {step.shape.length:,} tokens a layer's attention moves {size(total)} for {size(needed)} of FP32 "
        f"keys and values, so {verdict}."
    )


def paragraph(evidence: Evidence) -> str | None:
    variant = evidence.variant
    generation = GenerationResults(evidence.results).of_run(variant)
    method = generation.methods.get(variant)
    if method is None:
        run = "Its run" if evidence.results.manifest.merge else "This run"
        return f"{run} does not generate text with it, so nothing here shows what a cache does."
    if not method.has_cache:
        return "It has no cache that generation could switch on, so it recomputes every token."
    if variant not in generation.timed:
        return "It has no time for generation, which alone uses the cache."
    base, prompt = evidence.results.variant(variant).against, generation.planned(PREFILL)[0]
    steps = _steps(generation, variant, base, prompt.B)
    return sentences(steps, _prompt(generation, variant, base, prompt), _traffic(generation, variant))


TECHNIQUE = Technique(
    "kv-cache",
    (DRAM_READS, DRAM_WRITES),
    paragraph,
    build_rule=rule,
    may_keep_kernels=True,
    in_forward_pass=False,
)
