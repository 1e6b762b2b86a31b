"""One file for each optimization that has a rule or a paragraph. docs/development.md shows how to add one."""

from importlib import import_module

from gpt2_prof.techniques.technique import Technique

# A build that shows several techniques, but not the one in its title, is taken for the first of them.
MODULES = (
    *("kv_cache", "windowed_attention"),
    *("fused_epilogue", "cutlass", "flash_attention", "raw_mma", "cublas", "tensor_cores", "split_k"),
    *("cp_async", "block_order", "swizzling", "padding", "tiling", "reduction", "constant_memory"),
    *("alignment", "sweep", "restrict"),
)
_DEFINED: list[Technique] = [import_module(f"{__name__}.{name}").TECHNIQUE for name in MODULES]
TECHNIQUES = {technique.key: technique for technique in _DEFINED}
