"""Which variant each one is measured against: the one in the settings, or that it plainly builds on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from gpt2_prof.core import BASELINE, InputError, Variant
from gpt2_prof.core.containers import grouped
from gpt2_prof.source.lexer import tokens
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import CONFIG_NAME
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.variants import Workspace

PHRASE = 5  # tokens. Two kernels that were written apart share few phrases of this length.
KEPT = 0.65  # of the other overlay's phrases
INHERITED = 0.25  # of this overlay's phrases
GROWTH = 4  # phrases added for each one dropped, where nothing else tells which of two overlays came first

Phrases = set[tuple[str, ...]]  # each begins with its file's name


def _phrases(sources: Sources, name: str) -> Phrases:
    words = tokens(sources.text(name))
    return {(name, *words[at : at + PHRASE]) for at in range(len(words) - PHRASE + 1)}


def _within(phrases: Phrases, other: Phrases) -> Phrases:
    """Return the phrases in the files that both overlays change."""
    files = {phrase[0] for phrase in other}
    return {phrase for phrase in phrases if phrase[0] in files}


@dataclass(frozen=True)
class Lineage:
    workspace: Workspace
    assignment: Assignment

    @cached_property
    def _sources(self) -> Mapping[str, Sources]:
        found = {}
        for overlay in self.workspace.overlays:
            with suppress(InputError):  # it is told when that overlay is built
                found[overlay] = self.workspace.sources(Variant((overlay,)))
        return found

    @cached_property
    def _written(self) -> Mapping[str, Phrases]:
        """The phrases that each overlay's own files have and the baseline's lack."""
        baseline, found = self.workspace.sources(Variant()), {}
        for overlay, own in self._sources.items():
            files = (name for name in own.changed_from(baseline) if not name.startswith("kernels_"))
            new = (_phrases(own, name) - _phrases(baseline, name) for name in files)
            found[overlay] = {phrase for phrases in new for phrase in phrases}
        return found

    @cached_property
    def _configured(self) -> dict[str, str]:
        found = {}
        for name, overlay in self.assignment.overlays.items():
            if overlay.against and name in self.workspace.overlays:
                try:
                    found[name] = self.workspace.variant(overlay.against).name
                except InputError as error:
                    raise InputError(f"`against` of [overlays.{name}] in {CONFIG_NAME}: {error}") from error
        return found

    def _stage(self, name: str) -> int:
        """When a team writes it: the first milestone's required overlays, the last one's, then the rest."""
        overlay = self.assignment.overlays.get(name)
        return overlay.milestone if overlay and overlay.required else 9

    def _builds_on(self, name: str, own: Phrases, other: str, known: Mapping[str, str]) -> bool:
        own, theirs = _within(own, self._written[other]), _within(self._written[other], own)
        shared = len(own & theirs)
        if not shared or shared < KEPT * len(theirs) or shared < INHERITED * len(own):
            return False
        if self._stage(other) < self._stage(name):
            return True
        # The two may instead share an ancestor. Then this one lacks the step that the other took from it.
        if ancestor := self._written.get(known.get(other, BASELINE)):
            step = theirs - ancestor
            return bool(step) and len(step & own) >= len(step) / 2
        return len(own - theirs) >= GROWTH * len(theirs - own)

    def _included(self, name: str) -> list[str]:
        """The other overlays whose headers it includes where they lie."""
        folders = {file.partition("/")[0] for file in self._sources[name].contents}
        return [other for other in self._sources if other != name and f"kernels_{other}" in folders]

    def _leads_to(self, start: str, name: str, known: Mapping[str, str]) -> bool:
        while start != name and start in known:
            start = known[start]
        return start == name

    def _closest(self, name: str, earlier: Sequence[str], known: Mapping[str, str]) -> str | None:
        """The files that it edited count before those that it only carries along."""
        written = self._written
        by_file = map(set, grouped(written[name], lambda phrase: phrase[0]).values())
        edited = (file for file in by_file if all(_within(written[other], file) != file for other in earlier))
        for own in (set().union(*edited), written[name]):
            fits = {
                other: len(written[other] & own) - len(_within(written[other], own) - own)
                for other in earlier
                if self._builds_on(name, own, other, known)
            }
            if fits:
                return max(fits, key=fits.__getitem__)
        return None

    @cached_property
    def _bases(self) -> dict[str, str]:
        known, written = dict(self._configured), self._written
        in_order = sorted(written, key=lambda name: (self._stage(name), len(written[name])))
        for position, name in enumerate(in_order):
            if name in known or self._stage(name) == 2:
                continue
            earlier = [other for other in in_order[:position] if not self._leads_to(other, name, known)]
            if closest := self._closest(name, earlier, known):
                known[name] = closest
            elif len(included := self._included(name)) == 1 and not self._leads_to(included[0], name, known):
                known[name] = included[0]
        return known

    def basis_of(self, variant: Variant) -> str:
        """Return the variant that this one is measured against.

        None is inferred for a stack, or for Milestone 2's overlays, which go against the baseline.
        """
        if len(variant.overlays) != 1 or variant.macros or variant.against != BASELINE:
            return variant.against
        name = variant.name
        return (self._configured if self._stage(name) == 2 else self._bases).get(name, BASELINE)


def measured_against(
    variants: Sequence[Variant], workspace: Workspace, assignment: Assignment
) -> list[Variant]:
    """The variants with `against` set, and each basis that was absent. The baseline comes first."""
    lineage, given = Lineage(workspace, assignment), {variant.name: variant for variant in variants}
    found: dict[str, Variant] = {}

    def add(variant: Variant) -> None:
        against = lineage.basis_of(variant)
        if against != BASELINE and against not in given:
            given[against] = Variant.named(against)
            add(given[against])
        found.setdefault(variant.name, replace(variant, against=against))

    for variant in variants:
        add(variant)
    return sorted(found.values(), key=lambda variant: bool(variant.overlays))
