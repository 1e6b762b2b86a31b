"""How a variant generates text, as its sources show."""

from gpt2_prof.source.lexer import words
from gpt2_prof.source.queries import Code
from gpt2_prof.workloads.generate import Method
from gpt2_prof.workspace.sources import Sources

CACHE_GLOBALS = frozenset({"g_enable_kv_cache", "g_kv_cache", "g_layer_idx", "g_is_prefill", "g_current_pos"})


def names_cache_globals(sources: Sources) -> bool:
    return any(CACHE_GLOBALS & words(text) for text in sources.texts.values())


def method_of(sources: Sources) -> Method:
    code = sources.code
    if any("".join(found).replace(" ", "").startswith("GPT2*") for found in code.parameters("gpt2_step")):
        return Method.OWN_LOOP
    # The encoder may read the globals only to find its position. gpt2.cuh may define, allocate and free the
    # cache for all variants, so outside the kernels only a use of the buffer itself counts.
    files = {place.file for name in ("g_kv_cache", "g_enable_kv_cache") for place in code.uses(name)}
    in_kernels = any(file.startswith("kernels/") for file in files - {"kernels/encoder.cuh"})
    return Method.GLOBALS if in_kernels or code.buffer_uses("g_kv_cache") else Method.RECOMPUTE


def resizes(sources: Sources) -> bool:
    """Whether gpt2_forward frees its activations, as the course's does for each new shape.

    Otherwise the first pass may fix the shape for good.
    """
    own = {name: text for name, text in sources.texts.items() if not name.startswith("kernels/")}
    return any(call.name.startswith("cudaFree") for call in Code(own).calls("gpt2_forward"))
