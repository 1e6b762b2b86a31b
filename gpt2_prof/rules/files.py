"""Rules about an overlay's files: each should change the build."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpt2_prof.rules.coverage import listed
from gpt2_prof.runs.records import RuleResult
from gpt2_prof.workspace.variants import Sources, Workspace

TOKEN = re.compile(rb'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|\w+|\S)', re.DOTALL)


def tokens(source: bytes) -> list[bytes]:
    return [token for token in TOKEN.findall(source.removeprefix(b"\xef\xbb\xbf")) if token]


def same_but_for_comments(sources: Sources, baseline: Sources) -> bool:
    changed = sources.changed_from(baseline)
    return all(
        name in baseline.contents and tokens(sources.contents[name]) == tokens(baseline.contents[name])
        for name in changed
    )


def file_warnings(sources: Sources, baseline: Sources, workspace: Workspace) -> Iterator[RuleResult]:
    def warn(rule: str, paths: list[Path], message: str) -> Iterator[RuleResult]:
        if paths:
            shown = listed(sorted(path.relative_to(workspace.root).as_posix() for path in paths))
            yield RuleResult(rule=rule, level="warning", message=f"{shown}: {message}")

    layers = [workspace.overlay_files(overlay) for overlay in workspace.layers(sources.variant)]
    placed = {name: path for layer in layers for name, path in layer.items()}
    used = set(sources.origins.values())
    identical = [
        path
        for name, path in placed.items()
        if name in sources.contents and sources.hashes[name] == baseline.hashes.get(name)
    ]
    unused = [path for path in placed.values() if path not in used]
    covered = [path for layer in layers for name, path in layer.items() if placed[name] != path]
    yield from warn(
        "identical-files", identical, "the same as the baseline's; remove what you did not change"
    )
    yield from warn(
        "unused-files",
        unused,
        "not in the build, since nothing includes that name; "
        "give it the name of the header it replaces, or include it from one",
    )
    yield from warn("covered-files", covered, "replaced by a later overlay of this stack")
