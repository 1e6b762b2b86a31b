"""The nodes of the PDF. Blocks and an edited draft both become these, so one template sets either."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpt2_prof.report.blocks import Block, Chart, Drawing, Exhibit, Node
from gpt2_prof.report.render.nodes import citations_of, curled, node_of

POINTS_PER_INCH = 72


def span(text: str, style: str = "") -> Node:
    return {"text": text, "style": style}


def paragraph(*spans: Node) -> Node:
    return {"kind": "paragraph", "spans": list(spans)}


def plain(spans: Sequence[Node]) -> str:
    return "".join(item["text"] for item in spans)


def are_spans(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, dict) and "style" in item for item in value)
    )


def within(value: Any) -> Iterator[Any]:
    """Yield the value and every node, span and list inside it, in their order on the page."""
    if isinstance(value, dict | list | tuple):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from within(item)


def _simplified(node: Node) -> list[Node]:
    """Return a node in the kinds that Markdown has too."""
    match node["kind"]:
        case "heading":
            return [node | {"spans": [span(curled(node["text"]))]}]
        case "bullets":
            lead = [paragraph(span(curled(node["lead"]), "strong"))] if node["lead"] else []
            items = [[paragraph(*item)] for item in node["items"]]
            return [*lead, {"kind": "list", "items": items, "numbers": []}]
        case "terms":
            return [paragraph(span(f"{term}. ", "strong"), *meaning) for term, meaning in node["entries"]]
        case "listing":
            return [node | {"lines": [line | {"remarks": list(line["remarks"])} for line in node["lines"]]}]
    return [node]


def printed_nodes(
    blocks: Sequence[Block], colours: Mapping[str, str], charts: Mapping[str, bytes]
) -> list[Node]:
    """Return the nodes of the blocks that the PDF shows. `charts` holds each SVG, by its file's name."""
    shown = [block for block in blocks if block.in_pdf]
    citations, nodes = citations_of(shown), []
    for block in shown:
        node = node_of(block, citations, colours)
        if isinstance(block, Exhibit):
            node["floats"] = block.floats and not block.narrow  # which could land under the next heading
        if isinstance(block, Chart):
            width = float(block.figure.get_figwidth() * POINTS_PER_INCH)
            node["printed"] = Drawing(charts[node["file"]], "svg", width)
        nodes += _simplified(node)
    return nodes
