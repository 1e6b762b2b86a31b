"""Writing a draft and its figures, unless that would replace anything that someone has edited."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from gpt2_prof.core import InputError
from gpt2_prof.core.files import decode, replacing
from gpt2_prof.report.blocks import Node
from gpt2_prof.report.draft.facts import (
    FACTS_NAME,
    MAX_DRAFT_BYTES,
    DraftFacts,
    digest,
    folder_name,
    read_facts,
    text_digest,
)
from gpt2_prof.report.draft.front_matter import FIGURES, RUN, front_matter, split_front_matter
from gpt2_prof.report.draft.truthfulness import opening_notices
from gpt2_prof.report.draft.writing import HELP, DraftWriter
from gpt2_prof.report.notes.claims.record import RunFigures
from gpt2_prof.report.render.nodes import Label, Title


class DraftSubject(NamedTuple):
    """What a draft is of."""

    title: Title
    milestone: int
    pdf_name: str
    is_example: bool
    colours: dict[str, str]
    flagged: list[str]
    run: RunFigures


def _text(path: Path) -> str:
    readable = path.is_file() and path.stat().st_size <= MAX_DRAFT_BYTES
    return decode(path.read_bytes()) if readable else ""


def replaceable_figures(draft: Path) -> list[Path]:
    """Return the files of an earlier, unedited draft at this path. Raise if someone's work is in the way."""

    def refusal(reason: str) -> InputError:
        return InputError(f"{reason}, so nothing was written; give --draft another name")

    folder = draft.parent / folder_name(draft)
    facts = read_facts(folder) if (folder / FACTS_NAME).exists() else None
    if os.path.lexists(draft) and not (facts and text_digest(_text(draft)) == facts.text_hash):
        raise refusal(f"{draft} is yours or was edited")
    if not facts:
        return []
    for other in (path for path in draft.parent.iterdir() if path.suffix in (draft.suffix, ".md")):
        text = _text(other)
        if split_front_matter(text)[0].get(FIGURES) == folder.name and text_digest(text) != facts.text_hash:
            raise refusal(f"{other} was edited and uses the figures in {folder}")
    figures = [path for path in folder.iterdir() if path.name in facts.file_hashes]
    for path in figures:
        if not path.is_file() or digest(path.read_bytes()) != facts.file_hashes[path.name]:
            raise refusal(f"{path} was edited")
    return [*figures, folder / FACTS_NAME]


def save_draft(
    draft: Path,
    nodes: Sequence[Node],
    labels: Mapping[str, Label],
    subject: DraftSubject,
    prompts: Mapping[str, str],
) -> None:
    """Write the draft. `prompts` has a question for the team, to stand under that variant's heading."""
    folder, title = draft.parent / folder_name(draft), subject.title
    writer = DraftWriter(nodes, labels, folder.name)
    blocks = list(map(writer.block, nodes))
    fields = {"title": title.title, "author": title.byline, "date": title.context}
    opening = front_matter(fields | {FIGURES: folder.name, RUN: subject.run.created})
    prompted = (
        f"{block}\n\n<!-- {prompts[node['variant']]} -->" if node.get("variant") in prompts else block
        for block, node in zip(blocks, nodes, strict=True)
    )
    text = "\n\n".join([opening, HELP, title.authorship, *prompted]) + "\n"
    generated = (block for block, node in zip(blocks, nodes, strict=True) if node["kind"] != "team")
    facts = DraftFacts(
        **subject._asdict(),
        notices=opening_notices(nodes),
        headings=writer.headings,
        exhibits=writer.exhibits,
        generated="\n\n".join([title.authorship, *generated]),
        text_hash=text_digest(text),
        file_hashes={name: digest(data) for name, data in writer.files.items()},
    )
    files = {folder / name: data for name, data in writer.files.items()}
    files[folder / FACTS_NAME] = facts.model_dump_json().encode()
    earlier = replaceable_figures(draft)
    if theirs := [path for path in files if os.path.lexists(path) and path not in earlier]:
        raise InputError(f"{theirs[0]} is yours, so nothing was written; give --draft another name")
    with ExitStack() as renames:
        for path, data in (files | {draft: text.encode()}).items():
            renames.enter_context(replacing(path)).write_bytes(data)
    for path in {*earlier} - {*files}:
        path.unlink()
