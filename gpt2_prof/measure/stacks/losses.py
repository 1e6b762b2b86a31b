"""Whether a built stack still runs what each of its overlays is for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpt2_prof.core import Variant
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.ops import OP_OF_PART, PARTS, matmul
from gpt2_prof.ops.op import Op
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.runs.stacks import StackFacts, StackLoss
from gpt2_prof.source.launch_settings import launch_settings
from gpt2_prof.toolchain.build import Build
from gpt2_prof.toolchain.program import CUBLAS_PRODUCT
from gpt2_prof.toolchain.ptx import without_prefix
from gpt2_prof.workspace.composition import OP_HEADERS, Interest, Layer, header_of
from gpt2_prof.workspace.sources import Sources


def _library_products(sources: Sources, op: Op) -> dict[str, Place]:
    """Return the op's own calls of cuBLAS. Those that attention makes through the matmul are the matmul's."""
    return {
        call.name: call.place
        for call in sources.code.calls(op.function)
        if call.name.startswith("cublas") and CUBLAS_PRODUCT.search(call.name)
        if op is matmul.OP or call.place.file != matmul.OP.header
    }


@dataclass(frozen=True)
class Member:
    """One overlay of a stack, as it is by itself."""

    layer: Layer
    sources: Sources
    record: VariantRecord | None  # None if the run has not built it alone

    def _does(self, kernel: str, place: Place, part: str) -> bool:
        """Whether one of an op's kernels does this part. Only attention's have to be told apart."""
        if OP_OF_PART[part].name != "attention":
            return True
        facts = self.record.kernels.get(kernel) if self.record else None
        calls = self.sources.code.device_calls(kernel)
        is_softmax = place.file == header_of("softmax") or any("exp" in call.name for call in calls)
        return bool(facts and facts.multiplies) if PARTS[part].is_product else is_softmax

    def _launched(self, op: Op) -> set[str]:
        """Return the kernels that an op can launch: by the build, or without one by the source."""
        if not (self.record and op.name in self.record.paths.kernels):
            return {site.kernel for site in self.sources.code.launches(op.function)}
        return {short_name(without_prefix(symbol)) for symbol in self.record.paths.kernels[op.name]}

    def kernels(self, part: str) -> dict[str, Place]:
        """Return the kernels of its own files that do a part."""
        op = OP_OF_PART[part]
        names = self._launched(op) - (set() if op is matmul.OP else self._launched(matmul.OP))
        return {
            name: place
            for name in sorted(names)
            if (place := self.sources.code.definition(name)) and place.file in self.layer.edited
            if self._does(name, place, part)
        }

    def can_spare(self, file: str) -> bool:
        """Whether a file neither defines nor launches anything that the overlay is for."""
        if (interest := self.layer.interest(file)) is not Interest.CALLS:
            return interest <= Interest.CARRIES
        for part in self.layer.applies_to:
            kernels = self.kernels(part)
            sites = self.sources.code.launches(OP_OF_PART[part].function)
            if any(
                at.file == file
                for at in (*kernels.values(), *(s.place for s in sites if s.kernel in kernels))
            ):
                return False
        return True


@dataclass(frozen=True)
class BuiltStack:
    build: Build
    members: Sequence[Member]
    root: Path

    @property
    def _sources(self) -> Sources:
        return self.build.sources

    def _path(self, sources: Sources, file: str) -> str:
        return os.path.relpath(sources.origins[file], self.root) if file in sources.origins else file

    def _keeps(self, member: Member, file: str) -> bool:
        return self._sources.has_same(file, member.sources)

    def _supplier(self, file: str) -> Layer | None:
        folder = Path(self._path(self._sources, file)).parts[0]
        return next((own.layer for own in self.members if folder == f"kernels_{own.layer.name}"), None)

    def _interest(self, file: str) -> Interest:
        """Return how much the stack's version of a file has to do with the overlays that run it."""
        having = (member.layer for member in self.members if self._keeps(member, file))
        return max((layer.interest(file) for layer in having), default=Interest.NONE)

    def _replaced(self, member: Member) -> list[str]:
        """Return the files of an overlay's build of which the stack has another version."""
        shared = (file for file in member.sources.contents if file in self._sources.contents)
        return [file for file in sorted(shared) if not self._keeps(member, file)]

    def _lost_files(self, member: Member, typed: bool) -> Iterator[StackLoss]:
        """A run's own stack may take an op from the faster of two overlays for it, which is no loss."""
        for file in self._replaced(member):
            own, other = member.layer.interest(file), self._interest(file)
            rivals = own is other is Interest.OPTIMIZES and (typed or file not in OP_HEADERS)
            if rivals or own > other:
                yield StackLoss(
                    kind="file",
                    overlay=member.layer.name,
                    file=self._path(member.sources, file),
                    rival=self._path(self._sources, file),
                    rival_is_spare=all(m.can_spare(file) for m in self.members if self._keeps(m, file)),
                )

    def _is_taken_over(self, member: Member, part: str) -> bool:
        """Whether another overlay that is for this part does it, as flash attention does the softmax."""
        return any(
            other is not member.layer
            and other.interest(file) is Interest.OPTIMIZES
            and (part in other.applies_to or not other.applies_to)
            for file in (header_of(part), OP_OF_PART[part].header)
            if (other := self._supplier(file)) and not self._keeps(member, file)
        )

    def _runs(self, member: Member, op: Op, kernel: str, place: Place) -> bool:
        """Whether an op can launch the overlay's own kernel, and not just one of that name."""
        launched = any(own.name == kernel for own in self.build.program.ops[op.name].kernels)
        defined = self._sources.code.definition(kernel)
        return launched and bool(defined and defined.file == place.file) and self._keeps(member, place.file)

    def _lost_kernels(self, member: Member, part: str) -> Iterator[StackLoss]:
        op, kernels = OP_OF_PART[part], member.kernels(part)
        lost = {name: place for name, place in kernels.items() if not self._runs(member, op, name, place)}
        if PARTS[part].is_product:
            kept = _library_products(self._sources, op)
            lost |= {
                name: at for name, at in _library_products(member.sources, op).items() if name not in kept
            }
        loss = partial(
            StackLoss, overlay=member.layer.name, part=part, rival=self._path(self._sources, op.header)
        )
        for file, names in grouped(lost, lambda name: lost[name].file).items():
            path, line = self._path(member.sources, file), lost[names[0]].line
            yield loss(kind="kernels", file=path, line=line, kernels=names)
        for name, place in self._other_launches(member, op, kernels.keys() - lost).items():
            path = self._path(member.sources, place.file)
            yield loss(kind="launch", file=path, line=place.line, kernels=[name])

    def _other_launches(self, member: Member, op: Op, kernels: set[str]) -> Mapping[str, Place]:
        """Return the kernels that the stack keeps, but launches from another file and with other sizes."""
        return {
            site.kernel: site.place
            for site in member.sources.code.launches(op.function)
            if site.kernel in kernels and not self._keeps(member, site.place.file)
            if launch_settings(member.sources.texts, op.function, site.kernel)
            != launch_settings(self._sources.texts, op.function, site.kernel)
        }

    def losses(self, typed: bool) -> list[StackLoss]:
        found: dict[tuple[str, str], StackLoss] = {}  # one is enough for each pair of files
        for member in self.members:
            losses = list(self._lost_files(member, typed))
            for part in member.layer.applies_to if self.build.ok else ():
                if not self._is_taken_over(member, part):
                    losses += self._lost_kernels(member, part)
            for loss in losses:
                found.setdefault((loss.file, loss.rival), loss)
        return list(found.values())

    def facts(self, copied: Sources, typed: bool = False) -> StackFacts:
        """`copied` is what copying its folders gives."""
        left_out = [
            self._path(member.sources, file)
            for member in self.members
            for file in self._replaced(member)
            if member.layer.interest(file) in (Interest.CARRIES, Interest.CALLS)
        ]
        by_op = self._sources.digest != copied.digest
        return StackFacts(by_op=by_op, left_out=[] if typed else left_out, losses=self.losses(typed))


def members_of(
    layers: Sequence[Layer], sources: Mapping[Variant, Sources], records: Sequence[VariantRecord]
) -> list[Member]:
    by_name = {record.name: record for record in records}
    return [Member(layer, sources[Variant((layer.name,))], by_name.get(layer.name)) for layer in layers]
