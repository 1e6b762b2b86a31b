"""A folder's code as the demo asks about it: what each op reaches, and which kernels are its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import MODEL
from gpt2_prof.core.places import Place
from gpt2_prof.ops import MODEL_OPS, REQUIRED_OPS, STANDALONE_OPS
from gpt2_prof.source.bounds_checks import joined_by
from gpt2_prof.source.control import path_to
from gpt2_prof.source.launch_settings import launch_settings
from gpt2_prof.source.queries import Code, texts_included_from
from gpt2_prof.source.rewriting.threads import resolved
from gpt2_prof.source.rewriting.written import KernelEntry, WrittenCode
from gpt2_prof.source.values import CallFrame, Expression
from gpt2_prof.source.walk import SourceWalk

# A gpt2.cuh of the team's own may launch kernels that belong to no op.
PASSES = ("gpt2_forward", "gpt2_step")
NULLS = ("NULL", "nullptr")


def _is_skipped(entry: KernelEntry) -> bool:
    """Whether its launch lies under `if (bias)` or `if (bias != NULL)`, and this caller passes no bias."""
    path = path_to(entry.frame.caller) if entry.frame.caller else ()
    conditions = (c for inner, outer in path if inner.role == "consequence" for c in outer.parts("condition"))
    for test in (part for whole in conditions for part in joined_by(whole, "&&")):
        sides = test.parts("left", "right") if test.node.operator == "!=" else [test]
        is_passed = any(side.node.text in side.frame.arguments for side in sides)
        if is_passed and all(resolved(side).node.text in NULLS for side in sides):
            return True
    return False


@dataclass(frozen=True)
class HostFunction:
    name: str
    code: WrittenCode
    reached: list[Expression]

    @cached_property
    def launches(self) -> list[KernelEntry]:
        return [entry for entry in self.code.launched_by(self.reached) if not _is_skipped(entry)]

    def fingerprint(self, kernel: str) -> object:
        """Return a key that is equal for one kernel, with the same constants and launches."""
        entries = [entry for entry in self.launches if entry.kernel.name == kernel]
        functions = {part.frame.function.node.text for entry in entries for part in entry.reached}
        constants = {name: self.code.constant(name) for e in entries for name in e.names if name.isupper()}
        return functions, constants, launch_settings(self.code.texts, self.name, kernel)


def _walked(name: str, code: WrittenCode) -> Iterator[Expression]:
    for root in code.functions(name):
        if root.runs_on(device=False):
            yield from SourceWalk(code, device=False).through(CallFrame(root, root.node))


@dataclass(frozen=True)
class FolderCode:
    source: TeamSource

    @cached_property
    def queries(self) -> Callable[[WrittenCode], Code]:
        """Gives the same files as the designs read them."""
        return cache(lambda written: Code(written.texts))

    def _included_from(self, header: str) -> WrittenCode:
        return WrittenCode(texts_included_from(header, self.source.texts))

    @cached_property
    def functions(self) -> dict[str, HostFunction]:
        """The ops' functions, and what gpt2.cuh runs besides."""
        model, found = self._included_from(MODEL), {}
        for name, op in MODEL_OPS.items():
            is_apart = name in STANDALONE_OPS or op.header not in model.texts
            code = self._included_from(op.header) if is_apart else model
            found[op.function] = HostFunction(op.function, code, list(_walked(op.function, code)))
        in_ops = {part.node for function in found.values() for part in function.reached}
        is_own = not self.source.is_inherited(Place(MODEL, 1)) or not all(
            found[op.function].reached for op in REQUIRED_OPS.values()
        )
        for name in PASSES:  # the course's own only calls the ops, which need not be walked again
            besides = [part for part in _walked(name, model) if part.node not in in_ops] if is_own else []
            found[name] = HostFunction(name, model, besides)
        return found

    def own_kernels(self, baseline: "FolderCode | None") -> list[KernelEntry]:
        """Return each kernel once, less those that it only inherits or copies from the baseline."""
        found, seen = [], set()
        for function in self.functions.values():
            for entry in function.launches:
                if entry.kernel.place in seen:
                    continue
                seen.add(entry.kernel.place)
                places = (part.node.place for part in (*entry.reached, *entry.configuration))
                if all(map(self.source.is_inherited, places)):
                    continue
                name, before = entry.kernel.name, baseline and baseline.functions[function.name]
                is_known = before and any(other.kernel.name == name for other in before.launches)
                if not (before and is_known and before.fingerprint(name) == function.fingerprint(name)):
                    found.append(entry)
        return found
