"""Including an op's header that the model does not include.

The course compiles windowed attention beside kernels/attention.cuh alone, and the shim compiles it beside
the whole model. A helper or a tile size that it names as matmul.cuh does must be no error here either.
"""

from collections.abc import Iterable
from itertools import pairwise
from posixpath import basename

from gpt2_prof.core.containers import reachable
from gpt2_prof.ops import STANDALONE_OPS, attention
from gpt2_prof.source.definitions import file_scope_names
from gpt2_prof.source.lexer import has_include_guard, includes, macro_names, tokens, words
from gpt2_prof.workspace.sources import Sources


def include_lines(header: str, sources: Sources) -> list[str]:
    """The #include. For a standalone op, the lines around it keep its names and the model's apart."""
    include = f'#include "{header}"'
    if all(header != op.header for op in STANDALONE_OPS.values()):
        return [include]

    def included_by(name: str) -> Iterable[str]:
        wanted = set(map(basename, includes(sources.text(name))))
        return (other for other in sources.contents if basename(other) in wanted)

    model, code = reachable(["gpt2.cuh"], included_by), sources.text(header)
    if header in model:
        return [include] if has_include_guard(code) else []
    beside = reachable([header, attention.OP.header], included_by) - {header}
    shared = {word for name in beside for word in words(sources.text(name))}
    # gpt2.cuh may rely on the includer for utils/, and then so may this header.
    foreign = [sources.text(name) for name in model - beside if not name.startswith("utils/")]
    own = file_scope_names(code)
    given = dict(sources.variant.macros)  # on the command line, for every file
    macros = {name for text in foreign for name in macro_names(text) if name not in given}
    taken = {name for text in foreign if (own - shared) & words(text) for name in file_scope_names(text)}
    # A name that the header only uses stays as it is, in case the model is what provides it.
    declared = own | {name for kind, name in pairwise(tokens(code)) if kind in ("int", "float", "unsigned")}
    renamed = sorted((own & taken) - shared)
    hidden = sorted(((macro_names(code) | (macros & declared)) - shared) | set(renamed))
    return [
        *(f'#pragma push_macro("{name}")' for name in hidden),
        *(f"#undef {name}" for name in hidden if name in macros),
        *(f"#define {name} local_{name}_" for name in renamed),
        include,
        *(f'#pragma pop_macro("{name}")' for name in hidden),
    ]
