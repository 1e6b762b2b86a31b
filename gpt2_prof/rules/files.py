"""Rules about a variant's files: each should change the build, and compile as it does for the team."""

from collections.abc import Iterator, Sequence

from gpt2_prof.core.words import first_few
from gpt2_prof.runs.rule_results import IF_UNUSED, RuleResult
from gpt2_prof.source.lexer import tokens, words
from gpt2_prof.workspace.makefile import DEFINE_FLAG, defined_macros
from gpt2_prof.workspace.sources import Sources, is_file, same_code, source_text
from gpt2_prof.workspace.variants import Workspace


def same_but_for_comments(sources: Sources, baseline: Sources) -> bool:
    changed = sources.changed_from(baseline)
    return all(n in baseline.hashes and tokens(sources.text(n)) == tokens(baseline.text(n)) for n in changed)


def _is_in_the_course_copy(name: str, sources: Sources, workspace: Workspace) -> bool:
    """The grader copies an overlay over kernels/, whatever folder the baseline is."""
    path = workspace.root / name
    return is_file(path) and same_code(source_text(path.read_bytes()), sources.text(name))


def file_warnings(sources: Sources, baseline: Sources, workspace: Workspace) -> Iterator[RuleResult]:
    layers = [workspace.overlay_files(overlay) for overlay in sources.variant.overlays]
    placed = {name: path for layer in layers for name, path in layer.items()}
    used = set(sources.origins.values())
    unchanged = (sources.contents.keys() & placed.keys()) - {*sources.changed_from(baseline)}
    same = {name for name in unchanged if _is_in_the_course_copy(name, sources, workspace)}
    identical = [path for name, path in placed.items() if name in same]
    unused = [path for path in placed.values() if path not in used]
    covered = [path for layer in layers for name, path in layer.items() if placed[name] != path]
    for rule, paths, problem, remedy in (
        ("identical-files", identical, "the same as the baseline's", "remove what you did not change"),
        ("unused-files", unused, "not in the build, since nothing includes that name", IF_UNUSED),
        ("covered-files", covered, "replaced by a later overlay of this stack", ""),
    ):
        if shown := sorted(path.relative_to(workspace.root).as_posix() for path in paths):
            yield RuleResult.of(rule, "warning", f"{first_few(shown)}: {problem}", remedy)


def macro_warnings(sources: Sources, flags: Sequence[str], workspace: Workspace) -> Iterator[RuleResult]:
    """Warn of macros that the sources use and only the Makefile defines.

    A Makefile's -D may belong to one target or one branch, so it is pointed out instead of passed on.
    """
    missing = defined_macros(workspace.root) - set(DEFINE_FLAG.findall(" ".join(flags)))
    named = {word for text in sources.texts.values() for word in words(text)}
    if "assert" in named:
        named.add("NDEBUG")
    if used := sorted(missing & named):
        problem = f"this build lacks the Makefile's -D for {first_few(used)}, which the sources use"
        remedy = "if yours has it, add it to [build] flags in gpt2prof.toml"
        yield RuleResult.of("makefile-macros", "warning", problem, remedy)
