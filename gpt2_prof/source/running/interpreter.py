"""Runs declarations, expressions and calls, and records each access to global or shared memory."""

import math
import re
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpt2_prof.source.arithmetic import TYPE_NAMES, literal, sign_of
from gpt2_prof.source.definitions import Function, Variable, variables_of
from gpt2_prof.source.extents import parsed_expression
from gpt2_prof.source.running.control import ControlFlow
from gpt2_prof.source.running.expanded import ExpandedSource
from gpt2_prof.source.running.trace import Deed, MemoryAccess, RunTrace
from gpt2_prof.source.running.values import (
    DATA,
    NUMBERS,
    UNKNOWN,
    Allocation,
    Cell,
    Data,
    Dim3,
    Fragment,
    Pointer,
    Space,
    Symbol,
    TooMuchWork,
    Untraceable,
    Value,
    as_whole,
    chosen,
    is_whole,
    operate,
    sizes_of,
)
from gpt2_prof.source.syntax import CASTS, Syntax, arguments_of, last_name, qualifiers_of, short_name
from gpt2_prof.source.walk import preferring

DEEPEST, MOST_ADDRESSES = 16, 6_000_000
FLOATS = ("float", "double")
WHOLE = {*TYPE_NAMES, "short", "ptrdiff_t"} - set(FLOATS)
LISTS = ("initializer_list", "argument_list")
WRAPPERS = ("parenthesized_expression", "condition_clause")
SPACES = {"__shared__": Space.SHARED, "__constant__": Space.CONSTANT, "__device__": Space.GLOBAL}
KNOWN = {"warpSize": 32, "INFINITY": math.inf, "FLT_MAX": 3.4e38, "CUDART_INF_F": math.inf, "M_PI": math.pi}


class Closure(NamedTuple):
    node: Syntax
    names: ChainMap[str, Cell]


class Declared(NamedTuple):
    """What a declarator adds to its type."""

    pointers: int
    is_reference: bool
    extents: list[Syntax | None]


@lru_cache(maxsize=1 << 12)
def _declared(declarator: Syntax | None) -> Declared:
    chain = []
    while declarator:
        chain.append(declarator)
        inner = (
            declarator.children
            if declarator.kind == "parenthesized_declarator"
            else declarator.having("declarator")
        )
        declarator = inner[0] if inner else None
    return Declared(
        sum(node.kind.endswith("pointer_declarator") for node in chain),
        any(node.kind.endswith("reference_declarator") for node in chain),
        [node.child("size") for node in reversed(chain) if node.kind.endswith("array_declarator")],
    )


@lru_cache(maxsize=1 << 12)
def _variables(declaration: Syntax) -> list[Variable]:
    return list(variables_of(declaration))


class Interpreter(ControlFlow):
    def __init__(self, source: ExpandedSource, threads: int, is_device: bool) -> None:
        super().__init__(threads, is_device)
        self.source, self.trace = source, RunTrace()
        self.globals: dict[str, Cell] = {name: Cell(value) for name, value in KNOWN.items()}
        self.depth = self.barriers = self._addresses = 0

    @abstractmethod
    def library_call(self, name: str, call: Syntax, arguments: list[Value]) -> Value:
        """Run a function that the team does not define."""

    @abstractmethod
    def special(self, node: Syntax) -> Value:
        """Run any other kind of expression, such as a launch or an `asm` statement."""

    def uniform(self, value: Value) -> int | None:
        """Return the whole number that all active threads have, if there is one."""
        if not is_whole(value):
            return None
        own = value[self.active] if isinstance(value, np.ndarray) else np.array([value])
        return int(own[0]) if len(own) and (own == own[0]).all() else None

    def type_name(self, node: Syntax | None) -> str:
        name = (node.child("type") or node if node.kind == "type_descriptor" else node).text if node else ""
        bound = self.names[name].value if name in self.names else None
        name = bound.name if isinstance(bound, Symbol) else name.removeprefix("std::")
        return name if sizes_of(name)[0] else self.source.alias(name) or name

    def converted(self, value: Value, type_name: str, is_pointer: bool = False) -> Value:
        if is_pointer:
            keeps_type = type_name in ("auto", "void", "") or not isinstance(value, Pointer)
            return value if keeps_type else value.to(type_name)
        if isinstance(value, NUMBERS):
            if type_name == "dim3":
                return Dim3(as_whole(value))
            if type_name == "bool":
                return operate("!=", value, 0)
            return as_whole(value) if type_name in WHOLE else value * 1.0 if type_name in FLOATS else value
        if isinstance(value, Pointer) and type_name in WHOLE:  # only an address in shared memory is followed
            return value if value.buffer.space is Space.SHARED and value.width == 1 else UNKNOWN
        return value

    def _cast(self, value: Value, descriptor: Syntax) -> Value:
        name, declared = self.type_name(descriptor), _declared(descriptor.child("declarator"))
        if name in self.names or declared.extents or declared.is_reference:  # such as `(a) - b`
            raise Untraceable
        return self.converted(value, name, declared.pointers > 0)

    def _constructed(self, type_name: str, values: list[Value]) -> Value:
        if type_name == "dim3" and len(values) <= 3 and not any(isinstance(value, Dim3) for value in values):
            return Dim3(*map(as_whole, values))
        if len(values) == 1:
            return self.converted(values[0], type_name)
        return DATA if sizes_of(type_name)[0] else UNKNOWN

    def declare(self, declaration: Syntax) -> None:
        for variable in _variables(declaration):
            try:
                cell = self._cell_for(variable)
            except Untraceable:
                if self.is_device:
                    raise
                cell = Cell(UNKNOWN)
            self.names[variable.name] = cell

    def _cell_for(self, variable: Variable) -> Cell:
        declared, written, given = (
            _declared(variable.declarator),
            self.type_name(variable.type),
            variable.value,
        )
        if declared.is_reference and given:
            return self._reference(given)
        if "fragment" in written:
            count = math.prod(self.uniform(self.value(extent)) or 0 for extent in declared.extents if extent)
            return Cell(self._fragment(variable, written, count))
        if declared.extents:
            return Cell(self._array(variable, written, declared))
        if given and given.kind == "parameter_list":  # how the grammar reads `dim3 grid(x, y)`
            given = parsed_expression(f"f{given.text}").child("arguments")
        if not given:
            is_zeroed = variable.is_static and written != "dim3"
            value = 0 if is_zeroed else Dim3() if written == "dim3" else None
        elif given.kind in LISTS:
            value = self._constructed(written, [self.value(child) for child in given.children])
        else:
            value = self.converted(self.value(given), written, declared.pointers > 0)
        if isinstance(value, Pointer) and value.buffer.space is Space.SHARED and not value.buffer.extents:
            is_region = not self.trips and self.uniform(value.offset) is not None
            value = replace(value, label=variable.name) if is_region else value
        return self._new_cell(value, written, declared)

    def _new_cell(self, value: Value, written: str, declared: Declared) -> Cell:
        own, pointee = ("", written) if declared.pointers else (written, "")
        return Cell(value, own, self.active, self.doubts, pointee)

    def _fragment(self, variable: Variable, written: str, count: int) -> Fragment:
        listed = written.partition("<")[2].rpartition(">")[0].split(",")
        shape = tuple(self.uniform(self.value(parsed_expression(side))) or 0 for side in listed[1:4])
        if len(listed) < 5 or not all(shape):
            raise Untraceable
        use, element = (re.findall(r"\w+", listed[at])[-1] for at in (0, 4))
        element = bound.name if isinstance(bound := self.cell_of(element).value, Symbol) else element
        return Fragment(
            shape,
            use,
            self.source.alias(element) or element,
            "col_major" in written,
            variable.declarator.place,
            count,
        )

    def _array(self, variable: Variable, written: str, declared: Declared) -> Pointer:
        space = next((SPACES[word] for word in SPACES if word in variable.words), Space.LOCAL)
        sides = [self.uniform(self.value(extent)) or 0 for extent in declared.extents if extent]
        if not all(sides) and space is not Space.CONSTANT:
            raise Untraceable
        width, scalar = (8, 8) if declared.pointers else sizes_of(written)
        extents = tuple(sides) if len(sides) == len(declared.extents) else ()
        size = width * math.prod(extents) if extents else None
        buffer = Allocation(variable.name, space, variable.declarator.place, extents, size)
        if space is Space.SHARED:
            buffer = self.trace.shared.setdefault(variable.declarator, buffer)
        elif space is Space.LOCAL and (variable.value or not (declared.pointers or written in WHOLE)):
            buffer.content = Cell(DATA)
        return Pointer(buffer, variable.name, 0, width, scalar, scalar, tuple(sides[1:]))

    def cell_of(self, name: str) -> Cell:
        if cell := self.names.get(name) or self.globals.get(name):
            return cell
        self.globals[name] = Cell(Symbol(name))
        variable = self.source.only_variable(name)
        if variable and ("extern" not in variable.words or "__shared__" in variable.words):
            names, self.names = self.names, ChainMap()
            try:
                self.globals[name] = replace(self._cell_for(variable), owners=None, doubts=0)
            finally:
                self.names = names
        return self.globals[name]

    def _reference(self, node: Syntax) -> Cell:
        target = self.target(node)
        if isinstance(target, Pointer) and not target.inner:
            raise Untraceable
        return target if isinstance(target, Cell) else Cell(self._read(target, node))

    def target(self, node: Syntax) -> Cell | Pointer:
        """Return the variable or the memory that an expression names, or a new cell with its value."""
        match node.kind:
            case "identifier":
                return self.cell_of(node.text)
            case "parenthesized_expression":
                return self.target(node.children[0])
            case "subscript_expression":
                return self._element(self.value(node.children[0]), self.value(node.children[1].children[0]))
            case "pointer_expression" if node.operator == "*":
                return self._element(self.value(node.children[-1]), 0)
            case "field_expression" if node.operator == ".":
                return self._member(self.target(node.children[0]), node.children[-1].text)
        return Cell(self.value(node))

    def _element(self, base: Value, index: Value) -> Cell | Pointer:
        if isinstance(base, Cell):  # the address of a variable
            return base
        if isinstance(base, Fragment | Data):
            return Cell(base)
        if not isinstance(base, Pointer):
            raise Untraceable
        element, buffer = base.plus(index), base.buffer
        if buffer.space is not Space.LOCAL or element.inner or buffer.content:
            return element
        if (offset := self.uniform(element.offset)) is None:
            raise Untraceable
        return buffer.cells.setdefault(offset, Cell(None, "table", self.active, self.doubts))

    def _member(self, owner: Cell | Pointer, name: str) -> Cell | Pointer:
        if isinstance(owner, Pointer):
            if name not in tuple("xyzw") or owner.width == owner.scalar:
                raise Untraceable
            return replace(owner, width=owner.scalar).plus("xyzw".index(name))
        if isinstance(owner.value, Dim3):
            return Cell(getattr(owner.value, name, UNKNOWN))
        if isinstance(owner.value, Fragment):
            return Cell(DATA)
        if isinstance(owner.value, Data) or sizes_of(owner.type)[0]:
            return owner
        raise Untraceable

    def count_addresses(self, count: int) -> None:
        """Give up before a trace outgrows memory."""
        self._addresses += count
        if self._addresses > MOST_ADDRESSES:
            raise TooMuchWork

    def access(self, pointer: Pointer, node: Syntax, stored: Value = None) -> None:
        """Record a load, or with `stored` a store."""
        is_store, space = stored is not None, pointer.buffer.space
        written = Deed.WRITES_SHARED if space is Space.SHARED else Deed.WRITES_GLOBAL
        self.note(written if is_store else Deed.READS)
        if not (is_whole(pointer.offset) and pointer.width):
            if is_store and space is Space.GLOBAL:
                raise Untraceable
            return
        threads = np.flatnonzero(self.active)
        self.count_addresses(len(threads) * max(1, pointer.width // (pointer.unit or 1)))
        addresses = np.broadcast_to(pointer.offset, self.active.shape)[threads]
        source = stored.source if isinstance(stored, Data) else ""
        self.trace.accesses.append(
            MemoryAccess(node, pointer, threads, addresses, is_store, source, self.trips, self.barriers)
        )

    def _read(self, target: Cell | Pointer, node: Syntax) -> Value:
        if isinstance(target, Cell):
            return DATA if target.value is None else target.value
        if target.inner:
            return replace(target, inner=target.inner[1:])
        if content := target.buffer.content:
            self.note(Deed.READS)
            return content.value
        self.access(target, node)
        return Data(node, target.label if target.buffer.space is Space.GLOBAL else "")

    def _write(self, target: Cell | Pointer, node: Syntax, value: Value) -> None:
        if isinstance(target, Cell):
            self.assign(target, self.converted(value, target.type))
            if target.type == "table":
                self.note(Deed.FILLS_TABLE)
        elif not (content := target.buffer.content):
            self.access(target, node, value)
        elif isinstance(value, Data):
            content.value = value
            self.trace.sums[target.buffer] += value.has_product

    def combine(self, sign: str, a: Value, b: Value, node: Syntax) -> Value:
        result = operate(sign, a, b)
        if sign == "*" and isinstance(result, Data) and result.has_product:
            self.trace.calls.setdefault("*", node.place)
        return result

    def _assignment(self, node: Syntax, left: Syntax, sign: str, value: Value) -> Value:
        """Return the old value for `x++`, and otherwise the new one."""
        if left.kind == "call_expression":
            raise Untraceable
        target = self.target(left)
        old = self._read(target, left) if sign else None
        value = self.combine(sign, old, value, node) if sign else value
        owner = (
            self.target(left.children[0]) if left.kind == "field_expression" and not self.is_device else None
        )
        if isinstance(owner, Cell) and isinstance(owner.value, Dim3):
            self.assign(owner, owner.value._replace(**{left.children[-1].text: as_whole(value)}))
        else:
            self._write(target, left, value)
        return old if node.kind == "update_expression" and node.children[0] is left else value

    def _logical(self, sign: str, left: Syntax, right: Syntax) -> Value:
        true = self.passing(self.value(left))
        undecided = true if sign == "&&" or true is None else self.others(true)
        if undecided is self.nobody:
            return int(sign == "||")
        with self.only(undecided):
            second = self.passing(self.value(right))
        if true is None or second is None:
            return DATA
        mask = second if sign == "&&" else self.joined(self.active, true, second)
        return int(mask is self.active) if mask is self.active or mask is self.nobody else as_whole(mask)

    def _conditional(self, test: Syntax, yes: Syntax, no: Syntax) -> Value:
        taken, values = self.passing(self.value(test)), []
        for branch, mask in ((yes, taken), (no, None if taken is None else self.others(taken))):
            if mask is not self.nobody:
                with self.only(mask):
                    values.append(self.value(branch))
        return chosen(taken, values[0], values[-1])

    def _unary(self, sign: str, value: Value) -> Value:
        if sign == "!":
            return operate("==", value, 0)
        return value if sign == "+" else operate("-", -1 if sign == "~" else 0, value)

    def value(self, node: Syntax) -> Value:
        self.count_step()
        if node.is_damaged:
            raise Untraceable
        parts = node.children
        match node.kind:
            case "identifier" | "type_identifier":
                return self._read(self.cell_of(node.text), node)
            case "number_literal" | "true" | "false":
                return number.value if (number := literal(node.text)) else UNKNOWN
            case "binary_expression":
                if (sign := sign_of(node)) in ("&&", "||"):
                    return self._logical(sign, parts[0], parts[-1])
                return self.combine(sign, self.value(parts[0]), self.value(parts[-1]), node)
            case "pointer_expression" if node.operator == "&":
                return self.target(parts[-1])
            case "subscript_expression" | "pointer_expression":
                return self._read(self.target(node), node)
            case "field_expression" if node.operator == ".":
                return self._read(self.target(node), node)
            case "assignment_expression":
                return self._assignment(node, parts[0], node.operator[:-1], self.value(parts[-1]))
            case "update_expression":
                return self._assignment(node, node.having("argument")[0], node.operator[0], 1)
            case "parenthesized_expression" | "condition_clause" | "comma_expression":
                return [self.value(part) for part in parts][-1]
            case "conditional_expression" if len(parts) == 3:
                return self._conditional(*parts)
            case "unary_expression":
                return self._unary(sign_of(node), self.value(parts[-1]))
            case "cast_expression":
                return self._cast(self.value(parts[-1]), parts[0])
            case "call_expression" if not node.of_kind("kernel_call_syntax"):
                return self._call(node)
            case "null":
                return 0
            case "sizeof_expression":
                operand = parts[0].children[0] if parts[0].kind in WRAPPERS else parts[0]
                return sizes_of(self.type_name(operand))[0] or UNKNOWN
            case "type_descriptor":
                name = self.type_name(node)
                return (
                    Symbol(name) if sizes_of(name)[0] and node.text == name else self.cell_of(node.text).value
                )
            case "qualified_identifier":
                is_member = (
                    self.source.is_class(short_name(node.child("scope")))
                    or short_name(node.child("scope")) in self.names
                )
                return UNKNOWN if is_member else self.cell_of(short_name(node)).value
            case "compound_literal_expression":
                return self._constructed(self.type_name(parts[0]), list(map(self.value, parts[-1].children)))
            case "lambda_expression":
                return Closure(node, self.names)
            case "string_literal" | "concatenated_string" | "char_literal" | "initializer_list":
                return UNKNOWN
        return self.special(node)

    def _call(self, call: Syntax) -> Value:
        target, written = call.children[0], arguments_of(call)
        name = short_name(target)
        if target.kind == "field_expression" or not name:
            raise Untraceable
        if name in CASTS:
            return self._cast(self.value(written[0]), target.children[-1].children[0])
        if name in self.names and isinstance(closure := self.names[name].value, Closure):
            listed = [
                p
                for d in closure.node.having("declarator")
                for ps in d.having("parameters")
                for p in ps.children
            ]
            return self.enter(closure.node, closure.names.new_child(self._bound(listed, written)))
        if name == "dim3" or sizes_of(self.type_name(target))[0]:
            return self._constructed(self.type_name(target), list(map(self.value, written)))
        named = [] if target.text.startswith("std::") else self.source.functions(name)
        fitting = [found for found in named if found.runs_on(self.is_device) and found.accepts(len(written))]
        if not fitting:
            if self.is_device and (name in self.names or self.source.is_class(name)):
                raise Untraceable
            arguments = list(map(self.value, written))
            self.trace.calls.setdefault(name, call.place)
            return self.library_call(name, call, arguments)
        scope = qualifiers_of(target)
        fitting = preferring(fitting, lambda found: bool(scope) and found.scope[-len(scope) :] == scope)
        function = self.source.only_one(fitting, self.is_device)
        template = {key: Cell(value) for key, value in self.template_of(function, target).items()}
        return self.enter(function.node, ChainMap(self._bound(function.parameters, written), template))

    def template_of(self, function: Function, target: Syntax) -> dict[str, Value]:
        name = last_name(target)
        explicit = (
            arguments_of(name.parent)
            if name and name.parent and name.parent.kind == "template_function"
            else []
        )
        values = {}
        for position, parameter in enumerate(function.template_parameters):
            given = explicit[position : position + 1] or parameter.having("default_value")
            key = short_name(parameter) or short_name(parameter.children[0] if parameter.children else None)
            default = parameter.child("default_type")
            values[key] = self.value(given[0]) if given else Symbol(self.type_name(default) or "auto")
        return values

    def parameter(self, parameter: Syntax, value: Value) -> Cell:
        declared, written = _declared(parameter.child("declarator")), self.type_name(parameter.child("type"))
        if declared.extents:
            return Cell(value)
        return self._new_cell(self.converted(value, written, declared.pointers > 0), written, declared)

    def _bound(self, parameters: Sequence[Syntax], written: Sequence[Syntax]) -> dict[str, Cell]:
        cells = {}
        for position, parameter in enumerate(parameters):
            for given in written[position : position + 1] or parameter.having("default_value"):
                by_reference = (
                    _declared(parameter.child("declarator")).is_reference and "const" not in parameter.text
                )
                cell = (
                    self._reference(given) if by_reference else self.parameter(parameter, self.value(given))
                )
                cells[short_name(parameter)] = cell
        return cells

    def enter(self, function: Syntax, names: Mapping[str, Cell]) -> Value:
        if self.depth > DEEPEST:
            raise Untraceable
        outer = self.names, self.function, self.active
        self.names, self.function, self.depth = ChainMap(dict(names)), self.new_exits(), self.depth + 1
        try:
            self.run(function.child("body"))
            result, returns = self.function.result, self.type_name(function.child("type"))
            return (
                UNKNOWN
                if result is None
                else result
                if isinstance(result, Pointer)
                else self.converted(result, returns)
            )
        finally:
            (self.names, self.function, self.active), self.depth = outer, self.depth - 1
