"""Kernel launches, with <<<>>> or through the runtime's launch functions."""

from dataclasses import dataclass

from gpt2_prof.core.places import Place
from gpt2_prof.source.control import innermost_loop
from gpt2_prof.source.definitions import SourceIndex
from gpt2_prof.source.syntax import bare, short_name
from gpt2_prof.source.values import CallFrame, Expression, function_names, inputs_of, toward_base
from gpt2_prof.source.walk import enter, passed_by, preferring


@dataclass(frozen=True)
class LaunchSite:
    kernel: str
    place: Place
    loop: Place | None
    grid: Place  # the line that sets the grid's size
    inputs: frozenset[int]  # the positions of the root function's parameters that the arguments mention


@dataclass(frozen=True)
class WrittenLaunch:
    kernel: str
    call: Expression
    grid: Expression
    passed: list[Expression]

    @property
    def site(self) -> LaunchSite:
        loop = innermost_loop(self.call)
        return LaunchSite(self.kernel, self.call.node.place, loop, self._grid_place, inputs_of(self.passed))

    @property
    def _grid_place(self) -> Place:
        """A grid that is a helper's parameter is set where the helper is called."""
        grid, place = self.grid, self.call.node.place
        while variable := (grid := grid.at(bare(grid.node))).variable:
            if variable.declaration.kind == "declaration":
                return variable.declarator.place
            if not (passed := grid.frame.arguments.get(variable.name)):
                break
            grid, place = passed[0], passed[0].node.place
        return place

    def frames(self, index: SourceIndex) -> list[CallFrame]:
        kernels = preferring(index.kernels(self.kernel), lambda kernel: kernel.accepts(len(self.passed)))
        return [enter(kernel, self.call, self.passed) for kernel in kernels]


def listed_in(array: Expression) -> list[Expression]:
    lists = [origin for origin in array.origins() if origin.node.kind == "initializer_list"]
    return [listed.at(node) for listed in lists[:1] for node in listed.node.children]


def launches_at(call: Expression) -> list[WrittenLaunch]:
    if call.node.kind != "call_expression" or not (target := call.node.child("function")):
        return []
    passed, name = passed_by(call), short_name(target)
    configuration = [node for syntax in call.node.of_kind("kernel_call_syntax") for node in syntax.children]
    if configuration:
        kernel, grid = call.at(target), call.at(configuration[0])
    elif name in ("cudaLaunchKernel", "cudaLaunchCooperativeKernel") and len(passed) > 3:
        kernel, grid, passed = passed[0], passed[1], listed_in(passed[3])
    elif name == "cudaLaunchKernelEx" and len(passed) > 1:
        kernel, grid, passed = passed[1], (toward_base(passed[0]) or passed)[0], passed[2:]
    else:
        return []
    return [WrittenLaunch(name, call, grid, passed) for name in function_names(kernel)]
