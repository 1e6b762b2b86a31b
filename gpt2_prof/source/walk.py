"""Visits all that a function reaches through the team's own functions, without entering a launch."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from gpt2_prof.source.control import innermost_loop, outlives_the_call, runs_once
from gpt2_prof.source.definitions import Function, SourceIndex, variables_of
from gpt2_prof.source.syntax import (
    Syntax,
    arguments_of,
    is_cast,
    last_name,
    qualifiers_of,
    short_name,
)
from gpt2_prof.source.values import CallFrame, Expression, function_names, inputs_of

MAX_CALL_DEPTH, MAX_FRAMES = 32, 2000
MAY_RUN_CODE = ("call_expression", "declaration", "new_expression", "identifier", "type_identifier")


def is_plain_call(node: Syntax) -> bool:
    return node.kind == "call_expression" and not node.of_kind("kernel_call_syntax") and not is_cast(node)


def passed_by(call: Expression) -> list[Expression]:
    """Return a call's arguments, with each `pack...` replaced by those that it stands for."""
    passed: list[Expression] = []
    for argument in map(call.at, arguments_of(call.node)):
        packs = argument.parts("pattern") if argument.node.kind == "parameter_pack_expansion" else []
        passed += [origin for pack in packs for origin in pack.origins()] or [argument]
    return passed


def enter(
    function: Function, call: Expression, passed: Sequence[Expression], receiver: Expression | None = None
) -> CallFrame:
    name = last_name(call.node.child("function"))
    template = name.parent if name and name.parent is not call.node else None
    explicit = [call.at(node) for node in arguments_of(template)] if template else []
    arguments: dict[str, list[Expression]] = {}
    for parameters, values in ((function.template_parameters, explicit), (function.parameters, passed)):
        for position, parameter in enumerate(parameters):
            end = None if parameter.kind.startswith("variadic") else position + 1
            arguments[short_name(parameter)] = list(values[position:end])
    return CallFrame(function, function.node, call, arguments, receiver, call.frame.depth + 1)


def preferring(functions: list[Function], *tests: Callable[[Function], bool]) -> list[Function]:
    """Narrow the overloads by each test in turn, skipping any test that would leave none."""
    for test in tests:
        functions = list(filter(test, functions)) or functions
    return functions


def callees(call: Expression, index: SourceIndex, device: bool) -> list[CallFrame]:
    target = call.node.child("function")
    if not target or qualifiers_of(target)[:1] == ("std",):
        return []
    passed, scope = passed_by(call), call.frame.function.scope
    names = function_names(call.at(target))
    named = [function for name in names for function in index.functions(name) if function.runs_on(device)]
    if target.kind == "field_expression":
        receiver = call.at(target.children[0])
        variable = receiver.variable or (index.variable(receiver.node.text) if receiver.is_name else None)
        if variable and qualifiers_of(variable.type)[:1] == ("std",) and target.operator == ".":
            return []
        owner = short_name(variable.type) if variable else ""
        methods = [method for method in named if method.scope and index.is_class(method.scope[-1])]
        methods = preferring(
            methods, lambda method: method.accepts(len(passed)), lambda method: method.scope[-1] == owner
        )
        return [enter(method, call, passed, receiver) for method in methods]
    written = qualifiers_of(target)
    named = preferring(
        named,
        lambda function: function.accepts(len(passed)),
        lambda function: (
            function.scope[-len(written) :] == written
            if written
            else function.scope == scope[: len(function.scope)]
        ),
    )
    return [
        enter(function, call, passed, call.frame.receiver if function.scope == scope else None)
        for function in named
    ]


def special_members(expression: Expression, index: SourceIndex, device: bool) -> Iterator[CallFrame]:
    """The constructors and destructors that a declaration or a `new` runs."""
    node = expression.node
    kind = short_name(node.child("type"))
    constructors = [function for function in index.functions(kind) if function.runs_on(device)]
    objects = [(expression, passed_by(expression))] if node.kind == "new_expression" else []
    for variable in variables_of(node):
        value = variable.value
        if not variable.is_indirect and not (value and value.kind == "call_expression"):
            name = expression.at(last_name(variable.declarator) or variable.declarator)
            objects.append((name, [expression.at(child) for child in value.children] if value else []))
    for made, passed in objects:
        yield from (
            enter(function, made, passed) for function in constructors if function.accepts(len(passed))
        )
        if node.kind == "declaration" and kind and index.is_class(kind):
            yield from (
                enter(function, made, [])
                for function in index.functions(f"~{kind}")
                if function.runs_on(device)
            )


def is_named_lambda(node: Syntax) -> bool:
    return node.kind == "lambda_expression" and node.parent is not None and node.role == "value"


@lru_cache(maxsize=4096)
def _in_running_order(body: Syntax) -> list[Syntax]:
    """Return the nodes in a body, each after those below it. A named lambda does not run where it stands."""
    nodes, pending = [], list(body.children)
    while pending:
        if not is_named_lambda(node := pending.pop()):
            nodes.append(node)
            pending += node.children
    return nodes[::-1]


class SourceWalk:
    def __init__(self, index: SourceIndex, device: bool) -> None:
        self._index, self._device = index, device
        self._entered: set[Hashable] = set()

    def through(self, frame: CallFrame) -> Iterator[Expression]:
        """Every node, after those below it, so that a call follows its arguments."""
        for node in _in_running_order(frame.body):
            expression = Expression(node, frame)
            yield expression
            for inner in self._frames_from(expression) if node.kind in MAY_RUN_CODE else ():
                if self._is_new(inner, expression):
                    yield from self.through(inner)

    def _frames_from(self, expression: Expression) -> list[CallFrame]:
        node = expression.node
        if is_plain_call(node):
            return callees(expression, self._index, self._device)
        if node.kind in ("declaration", "new_expression"):
            is_class = not node.of_kind("primitive_type", "sized_type_specifier")
            return list(special_members(expression, self._index, self._device)) if is_class else []
        # A named lambda counts where it is used, since that decides how often it runs.
        variable = expression.variable if node.role != "declarator" else None
        if variable and variable.value and is_named_lambda(variable.value):
            return [replace(expression.frame, body=variable.value, caller=expression)]
        return []

    def _is_new(self, frame: CallFrame, site: Expression) -> bool:
        callers = [site]
        while outer := callers[-1].frame.caller:
            callers.append(outer)
        too_much = len(callers) > MAX_CALL_DEPTH or len(self._entered) > MAX_FRAMES
        if too_much or any(caller.frame.body is frame.body for caller in callers):
            return False
        # The last two calls stand for the whole path, of which there can be exponentially many.
        key: Hashable = (
            frame.body,
            tuple(caller.node for caller in callers[:2]),
            innermost_loop(site),
            tuple(map(inputs_of, frame.arguments.values())),
            not self._device and runs_once(site, self._index),
            not self._device and frame.receiver and outlives_the_call(frame.receiver, self._index),
        )
        is_new = key not in self._entered
        self._entered.add(key)
        return is_new
