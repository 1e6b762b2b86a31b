"""What a rule sees of one overlay: its build, its folder, and the build that it is measured against."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from gpt2_prof.source.lexer import tokens, words
from gpt2_prof.source.queries import Code
from gpt2_prof.toolchain.program import Program
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits
from gpt2_prof.workspace.sources import Sources


class Compiled(Protocol):
    """A build. The report reads this package too, and must not import what finds the compiler."""

    @property
    def sources(self) -> Sources: ...

    @property
    def program(self) -> Program: ...


@dataclass(frozen=True)
class Inspection:
    build: Compiled
    folder: Path  # the overlay's
    # The build that it is measured against, then the baseline's if that is another. There is none for an
    # overlay that is already merged into the baseline.
    earlier: Sequence[Compiled] = ()

    @cached_property
    def before(self) -> "Inspection | None":
        return Inspection(self.earlier[0], self.folder) if self.earlier else None

    @property
    def code(self) -> Code:
        return self.build.sources.code

    def words_in(self, files: Iterable[str]) -> set[str]:
        return {word for name in files for word in words(self.build.sources.text(name))}

    @cached_property
    def edited(self) -> list[str]:
        """The overlay's files that differ from those of every earlier build."""
        changed = [self.build.sources.changed_from(build.sources) for build in self.earlier]
        return [name for name in self.files if all(name in names for names in changed)]

    @cached_property
    def files(self) -> list[str]:
        """The staged names of the build's files that this overlay supplies."""
        return [name for name, path in self.build.sources.origins.items() if path.is_relative_to(self.folder)]

    @cached_property
    def kernels(self) -> list[Kernel]:
        """The kernels that can run, and that this overlay changed or added."""
        program, sources = self.build.program, self.build.sources
        old = {kernel.digest for build in self.earlier for kernel in build.program.running.kernels}
        outlines = {kernel.outline for build in self.earlier for kernel in build.program.running.kernels}
        own, anyones = self.words_in(self.edited), self.words_in(sources.contents)
        alone = len(sources.variant.overlays) == 1 and bool(self.earlier)

        def is_its_work(kernel: Kernel) -> bool:
            if kernel.name in own:
                return kernel.digest not in old
            # An edited macro may have changed it, or it is a library's.
            return kernel.outline not in outlines and (alone or kernel.name not in anyones)

        return list(filter(is_its_work, program.running.kernels))

    def replaced(self, kernel: Kernel) -> list[Kernel]:
        """The earlier build's kernels of that name, or else the like ones that its op no longer has."""
        if not self.earlier:
            return []
        old, now = self.earlier[0].program, self.build.program
        if namesakes := [other for other in old.running.kernels if other.name == kernel.name]:
            return namesakes
        ops = [op for op, reach in now.ops.items() if kernel in reach.kernels]
        kept = {other.name for other in now.running.kernels}
        gone = (other for op in ops for other in old.ops[op].kernels if other.name not in kept)
        return [other for other in gone if traits(other).multiplies == traits(kernel).multiplies]

    def adds(self, count: Callable[[Sequence[str]], int]) -> bool:
        """Whether `count` finds more in the tokens of one of its files than in the file that it replaces."""
        now, before = self.build.sources.texts, self.earlier[0].sources.texts if self.earlier else {}
        return any(count(tokens(now[name])) > count(tokens(before.get(name, ""))) for name in self.files)

    def hints_at(self, pattern: str) -> bool:
        """Whether the names or comments in the overlay's files have these words, in any case."""
        return any(re.search(pattern, self.build.sources.text(name), re.IGNORECASE) for name in self.files)
