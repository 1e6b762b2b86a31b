"""The source that a function depends on, followed from name to name."""

import re
from collections.abc import Iterable

from gpt2_prof.core.containers import digest_of, grouped, reachable
from gpt2_prof.source.definitions import BLOCKS, CLASSES, definitions_in, function_at
from gpt2_prof.source.syntax import Syntax, short_name

NAMED = (*CLASSES, "alias_declaration", "type_definition", "enumerator", "init_declarator")


def _defined(node: Syntax) -> str:
    if node.kind == "function_definition":
        return found.name if (found := function_at(node)) else ""
    is_outer = node.kind in NAMED and all(outer.kind not in BLOCKS for outer in node.ancestors())
    return short_name(node) if is_outer else ""


def dependency_digests(source: str, functions: Iterable[str]) -> dict[str, str]:
    """Return a digest for each function.

    `source` is preprocessed. A digest changes with all that its function names, however indirectly.
    """
    nodes = grouped(definitions_in("", source, ()).root.descendants(), _defined)
    nodes.pop("", None)
    texts = {
        name: " ".join(
            (node.parent if node.parent and node.parent.kind == "template_declaration" else node).text
            for node in own
        )
        for name, own in nodes.items()
    }

    def named_in(name: str) -> set[str]:
        return texts.keys() & re.findall(r"\w+", texts.get(name, ""))

    return {
        root: digest_of([texts.get(name) for name in sorted(reachable([root], named_in))])
        for root in functions
    }
