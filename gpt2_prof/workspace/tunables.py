"""Finding a team's `#define`s and constants, and giving them other values in a copy of the sources."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpt2_prof.core import InputError
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.source.constants import Meaning, Mention, constants_in, mentions_of
from gpt2_prof.source.definitions import SourceIndex
from gpt2_prof.source.edits import Replacement, replaced
from gpt2_prof.workspace.sources import Sources


@dataclass(frozen=True)
class Tunable:
    name: str
    definitions: Sequence[Mention]  # with none, it is given to the compiler with -D

    @property
    def value(self) -> str | None:
        """Its value as it is written, if every definition agrees."""
        values = {definition.value for definition in self.definitions}
        return values.pop() or None if len(values) == 1 else None


def find_tunable(sources: Sources, name: str, file: str = "") -> Tunable:
    """Find where a name gets its value. `file` narrows it to the files whose names end in that."""
    files = [
        staged
        for staged in sources.contents
        if not file or f"/{staged}".endswith(f"/{file.rpartition('/')[2]}")
    ]
    if not files:
        raise InputError(f"{sources.variant.name} has no file {file!r}; name one that it includes")
    texts = {staged: sources.text(staged) for staged in sorted(files)}
    mentions = [found for at, text in texts.items() if name in text for found in mentions_of(name, at, text)]
    by_meaning = grouped(mentions, lambda mention: mention.meaning)
    definitions = by_meaning[Meaning.SETTABLE]
    # Without a definition the compiler is given -D, which would break whatever else has that name.
    unsettable = by_meaning[Meaning.UNCLEAR] + ([] if definitions else by_meaning[Meaning.OTHER])
    obstacles = [Place(mention.file, mention.line) for mention in unsettable]
    if mentions and not definitions and (from_macro := SourceIndex(texts).variable(name)):
        obstacles.append(from_macro.declarator.place)
    if obstacles:
        staged, line = obstacles[0]
        raise InputError(
            f"{name} is not a plain #define or a constant at {sources.origins.get(staged, staged)}:{line}; "
            f"write it as `constexpr int {name} = VALUE;` or as a #define, and sweep that"
        )
    if not mentions:
        names = {constant.name for text in texts.values() for constant in constants_in(text)}
        near = difflib.get_close_matches(name.upper(), sorted(names - {name}))
        remedy = f"did you mean {listed(near, 'or')}?" if near else "name one of its #defines or constexprs"
        raise InputError(f"{file or sources.variant.name} never mentions {name}; {remedy}")
    if file and not definitions:
        raise InputError(f"{file} uses {name} but does not define it; name the file that does, or none")
    return Tunable(name, definitions)


def with_values(sources: Sources, values: Mapping[str, str], tunables: Sequence[Tunable]) -> Sources:
    """Return the sources with these values set.

    Every line keeps its number, so that a compiler's error points into the team's own file.
    """
    edits: dict[str, list[Replacement]] = {}
    for tunable in tunables:
        for old in tunable.definitions:
            value = values[tunable.name] if old.value else f" {values[tunable.name]}"
            edits.setdefault(old.file, []).append(Replacement(old.start, old.end, value))
    contents = sources.contents | {
        name: replaced(sources.text(name), own).encode(errors="surrogateescape")
        for name, own in edits.items()
    }
    macros = tuple((tunable.name, values[tunable.name]) for tunable in tunables if not tunable.definitions)
    return replace(sources, contents=contents, variant=replace(sources.variant, macros=macros))
