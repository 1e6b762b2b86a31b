"""How a variant generates text, as its sources show."""

import re

from gpt2_prof.source.c_text import COMMENT
from gpt2_prof.source.queries import Code
from gpt2_prof.workloads.generate import Method
from gpt2_prof.workspace.sources import Sources

GLOBAL = re.compile(r"\bg_(?:enable_kv_cache|kv_cache|layer_idx|is_prefill|current_pos)\b")
DECLARATION = re.compile(rf"\b(?:bool|int|float)[\s*]+{GLOBAL.pattern}[^;]*;")
OWN_LOOP = re.compile(r"\bgpt2_step\s*\(\s*GPT2\s*\*")
# gpt2.cuh may define, allocate and free the cache for all variants. It uses it only by reaching
# into it, or by handing it on.
UPKEEP = re.compile(
    r"(?i)\b(?:\w*(?:free|alloc|memset|reset|assert|printf)\w*|if)\s*\((?:[^;{()]|\(\w+\s*\*+\))*\bg_kv_cache\s*[,)]"
)
USE_IN_MODEL = re.compile(r"\bg_kv_cache\s*[+\[]|(?:[(),?:]|(?<![=!])=|return)\s*g_kv_cache\s*[,);:]")
USE_IN_KERNELS = re.compile(r"\bg_(?:kv_cache|enable_kv_cache)\b")


def _code(sources: Sources) -> dict[str, str]:
    return {name: COMMENT.sub("", sources.text(name)) for name in sources.contents}


def names_cache_globals(sources: Sources) -> bool:
    return any(map(GLOBAL.search, _code(sources).values()))


def method_of(sources: Sources) -> Method:
    code = _code(sources)
    if any(map(OWN_LOOP.search, code.values())):
        return Method.OWN_LOOP
    for name, text in code.items():
        # The encoder may read the globals only to find its position.
        in_kernels = name.startswith("kernels/") and name != "kernels/encoder.cuh"
        text = DECLARATION.sub("", text)
        if USE_IN_KERNELS.search(text) if in_kernels else USE_IN_MODEL.search(UPKEEP.sub("", text)):
            return Method.GLOBALS
    return Method.RECOMPUTE


def resizes(sources: Sources) -> bool:
    """Whether gpt2_forward frees its activations, as the course's does for each new shape.

    Otherwise the first pass may fix the shape for good.
    """
    own = {name: sources.text(name) for name in sources.contents if not name.startswith("kernels/")}
    return any(call.name.startswith("cudaFree") for call in Code(own).calls("gpt2_forward"))
