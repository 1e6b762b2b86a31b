"""Including an op's header that the model does not include.

The course compiles windowed attention beside kernels/attention.cuh alone, and the shim compiles it beside
the whole model. A helper or a tile size that it names as matmul.cuh does must be no error here either.
"""

import re
from collections.abc import Iterable
from posixpath import basename

from gpt2_prof.core.containers import reachable
from gpt2_prof.ops import STANDALONE_OPS, attention
from gpt2_prof.source.c_text import COMMENT, DIRECTIVE
from gpt2_prof.workspace.sources import Sources, includes

MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
GUARD = re.compile(r"^[ \t]*#[ \t]*(?:pragma[ \t]+once|ifndef)", re.MULTILINE)
NOT_A_DEFINITION = re.compile(
    r"\b(?:using\s+namespace|extern(?!\s*\")|static_assert)\b[^;]*;|\bnamespace\s+\w+"
)
DEFINED = re.compile(r"\b(?!__|operator\b)([A-Za-z_]\w*)\s*[@=\[;]")


def _at_file_scope(code: str) -> set[str]:
    """The functions, variables and types that it defines outside any braces."""
    code, count = DIRECTIVE.sub("", code), 1
    while count:
        code, count = re.subn(r"\{[^{}]*\}|\([^(){}]*\)", "@", code)
    return set(
        DEFINED.findall(re.sub(r"=[^;]*", "=", re.sub(r"<[^<>;]*>", " ", NOT_A_DEFINITION.sub("", code))))
    )


def include_lines(header: str, sources: Sources) -> list[str]:
    """The #include. For a standalone op, the lines around it keep its names and the model's apart."""
    include = f'#include "{header}"'
    if all(header != op.header for op in STANDALONE_OPS.values()):
        return [include]
    code = {name: COMMENT.sub(" ", sources.text(name)) for name in sources.contents}

    def included_by(name: str) -> Iterable[str]:
        wanted = set(map(basename, includes(code.get(name, ""))))
        return (other for other in code if basename(other) in wanted)

    model = reachable(["gpt2.cuh"], included_by)
    if header in model:
        return [include] if GUARD.search(code[header]) else []
    beside = reachable([header, attention.OP.header], included_by) - {header}
    shared = set(re.findall(r"\w+", " ".join(code.get(name, "") for name in beside)))
    # gpt2.cuh may rely on the includer for utils/, and then so may this header.
    foreign = [code[name] for name in model - beside if name in code and not name.startswith("utils/")]
    words, own = set(re.findall(r"\w+", code[header])), _at_file_scope(code[header])
    given = dict(sources.variant.macros)  # on the command line, for every file
    macros = {name for text in foreign for name in MACRO.findall(text) if name not in given}
    taken = {name for text in foreign for name in _at_file_scope(text)}
    # A name that the header only uses stays as it is, in case the model is what provides it.
    declared = own | {
        name for name in words if re.search(rf"\b(?:int|float|unsigned)\s+{name}\b", code[header])
    }
    renamed = sorted((own & taken) - shared)
    hidden = sorted(({*MACRO.findall(code[header]), *(macros & declared)} - shared) | set(renamed))
    return [
        *(f'#pragma push_macro("{name}")' for name in hidden),
        *(f"#undef {name}" for name in hidden if name in macros),
        *(f"#define {name} local_{name}_" for name in renamed),
        include,
        *(f'#pragma pop_macro("{name}")' for name in hidden),
    ]
