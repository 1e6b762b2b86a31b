"""One file for each optimization that has a rule or a paragraph. docs/development.md shows how to add one."""

from importlib import import_module

from gpt2_prof.techniques.technique import Technique

MODULES = ("tiling", "tensor_cores", "cublas", "reduction", "split_k")
_DEFINED: list[Technique] = [import_module(f"{__name__}.{name}").TECHNIQUE for name in MODULES]
TECHNIQUES = {technique.key: technique for technique in _DEFINED}
