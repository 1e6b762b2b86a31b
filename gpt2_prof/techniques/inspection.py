"""What a rule sees of one overlay: its build, its folder, and the build that it is measured against."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from gpt2_prof.source import Code
from gpt2_prof.toolchain.program import Program
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits
from gpt2_prof.workspace.sources import Sources

COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)


def _blanked(source: str) -> str:
    """Without comments and strings, but with every line where it was."""
    return COMMENT_OR_STRING.sub(lambda match: " " + "\n" * match[0].count("\n"), source)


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

    @cached_property
    def texts(self) -> dict[str, str]:
        """Of all the build's files, by staged name, without comments and strings."""
        return {name: _blanked(self.build.sources.text(name)) for name in self.build.sources.contents}

    @cached_property
    def code(self) -> Code:
        return Code({name: self.build.sources.text(name) for name in self.texts})

    @cached_property
    def files(self) -> list[str]:
        """The staged names of the build's files that this overlay supplies."""
        return [name for name, path in self.build.sources.origins.items() if path.is_relative_to(self.folder)]

    @cached_property
    def kernels(self) -> list[Kernel]:
        """Those that can run, and that this overlay changed or added."""
        program, sources = self.build.program, self.build.sources
        old = {kernel.digest for build in self.earlier for kernel in build.program.running.kernels}
        outlines = {kernel.outline for build in self.earlier for kernel in build.program.running.kernels}
        edited = [n for n in self.files if all(n in sources.changed_from(b.sources) for b in self.earlier)]
        own = set(re.findall(r"\w+", " ".join(self.texts[name] for name in edited)))
        anyones = set(re.findall(r"\w+", " ".join(self.texts.values())))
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
        if namesakes := [one for one in old.running.kernels if one.name == kernel.name]:
            return namesakes
        ops = [op for op, reach in now.ops.items() if kernel in reach.kernels]
        kept = {one.name for one in now.running.kernels}
        gone = (one for op in ops for one in old.ops[op].kernels if one.name not in kept)
        return [one for one in gone if traits(one).multiplies == traits(kernel).multiplies]

    def added(self, pattern: str) -> int:
        """How many more matches the overlay's files have than the files that they replace."""
        before = self.before.texts if self.before else {}
        counts = (
            len(re.findall(pattern, self.texts[name])) - len(re.findall(pattern, before.get(name, "")))
            for name in self.files
        )
        return sum(max(0, count) for count in counts)

    def mentions(self, pattern: str) -> bool:
        """In the overlay's files, comments included, and in any case."""
        return any(re.search(pattern, self.build.sources.text(name), re.IGNORECASE) for name in self.files)
