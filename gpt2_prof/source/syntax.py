"""A file's syntax tree, after its macros are expanded."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import tree_sitter
import tree_sitter_cuda

from gpt2_prof.core.places import Place
from gpt2_prof.source.lexer import Token

CUDA = tree_sitter.Language(tree_sitter_cuda.language())
MAX_DEPTH = 120
# Visual Studio's formatter writes a launch as `<< <grid, block>> >`.
SPACED_LAUNCH = re.compile(rb"<< +<|>> +>(?= *\()")
# The grammar reads `(a) + (b)`, which macros are full of, as a cast of `+(b)` to the type `a`.
FALSE_CAST = re.compile(
    rb"([-+*/(=,<] *)\((?! *(?:float|double|u?int|(?:un)?signed|long|bool|\w+_t)\b)"
    rb"( *[A-Za-z_][\w:]* *)\)(?= *[-+*&])"
)
NOT_ASCII = re.compile(r"[^ -~]")
NAMES = ("identifier", "type_identifier", "field_identifier", "namespace_identifier")
NAME_WRAPPERS = ("reference_declarator", "variadic_declarator", "parenthesized_declarator", "dependent_name")
CASTS = ("static_cast", "reinterpret_cast", "const_cast")
NUMBER_TYPE = re.compile(
    r"(?:std::)?(?:size_t|ptrdiff_t|u?intptr_t|u?int\d*(?:_t)?|unsigned|long|short|bool|float|double)\b"
)


@dataclass(eq=False, repr=False, slots=True)
class Syntax:
    kind: str
    role: str  # its field in the parent, such as `condition`
    place: Place
    offset: int  # where it begins in the file's text; for a macro's body, where the macro is used
    source: bytes  # the text that was parsed, which `start` and `end` count in
    start: int
    end: int
    parent: "Syntax | None"
    is_damaged: bool  # whether the parser skipped or supplied anything in it
    children: list["Syntax"] = field(default_factory=list)
    _text: str | None = field(default=None, init=False)

    @property
    def text(self) -> str:
        if self._text is None:
            self._text = " ".join(self.source[self.start : self.end].decode().split())
        return self._text

    @property
    def operator(self) -> str:
        return operator.kind if (operator := self.child("operator")) else ""

    def child(self, role: str) -> "Syntax | None":
        for child in self.children:
            if child.role == role:
                return child
        return None

    def having(self, *roles: str) -> list["Syntax"]:
        return [child for child in self.children if child.role in roles]

    def of_kind(self, *kinds: str) -> list["Syntax"]:
        return [child for child in self.children if child.kind in kinds]

    def descendants(self) -> Iterator["Syntax"]:
        """Yield the node and all below it, in source order."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.children)

    def ancestors(self) -> Iterator["Syntax"]:
        node = self.parent
        while node:
            yield node
            node = node.parent


def parse(file: str, tokens: Sequence[Token], max_depth: int = MAX_DEPTH, exact: bool = False) -> Syntax:
    """`exact` keeps every parenthesis within its node, though `(a) + b` is then read as a cast."""
    pieces = [NOT_ASCII.sub("_", token.text).encode() for token in tokens]
    ends = list(accumulate(map(len, pieces)))
    source = SPACED_LAUNCH.sub(lambda match: (match[0][:1] * 3).ljust(len(match[0])), b"".join(pieces))
    source = source if exact else FALSE_CAST.sub(rb"\1 \2 ", source)
    tree = tree_sitter.Parser(CUDA).parse(source)
    root = Syntax(
        "translation_unit", "", Place(file, 1), 0, source, 0, len(source), None, tree.root_node.has_error
    )
    pending = [(tree.root_node, root, 0)]
    while pending:
        original, parent, depth = pending.pop()
        for index, child in enumerate(original.children):
            role = original.field_name_for_child(index) or ""
            if child.is_named or role == "operator":
                _, line, offset = tokens[min(bisect_right(ends, child.start_byte), len(tokens) - 1)]
                start, end = child.byte_range
                node = Syntax(
                    child.type, role, Place(file, line), offset, source, start, end, parent, child.has_error
                )
                parent.children.append(node)
                if depth < max_depth:
                    pending.append((child, node, depth + 1))
    return root


def last_name(node: Syntax | None) -> Syntax | None:
    """The `c` of `a::b<T>::c<U>`, of `a.c` or of the declarator `*c[4]`."""
    while node and node.kind not in (*NAMES, "destructor_name", "operator_name", "primitive_type"):
        inner = node.children if node.kind in NAME_WRAPPERS else node.having("name", "field", "declarator")
        node = inner[-1] if inner else None
    return node


def short_name(node: Syntax | None) -> str:
    return name.text if (name := last_name(node)) else ""


def qualifiers_of(node: Syntax | None) -> tuple[str, ...]:
    """The `a` and `b` of `a::b<T>::c`."""
    names = []
    while node and node.kind == "qualified_identifier":
        names.append(short_name(node.child("scope")))
        node = node.child("name")
    return tuple(filter(None, names))


def arguments_of(call: Syntax) -> list[Syntax]:
    return arguments.children if (arguments := call.child("arguments")) else []


def is_cast(node: Syntax) -> bool:
    if node.kind != "call_expression" or not (function := node.child("function")):
        return node.kind == "cast_expression"
    return short_name(function) in CASTS or bool(NUMBER_TYPE.fullmatch(function.text))


def bare(node: Syntax) -> Syntax:
    """An expression without the parentheses and casts around it."""
    while node.kind in ("parenthesized_expression", "condition_clause") or is_cast(node):
        inner = arguments_of(node) if node.kind == "call_expression" else node.children
        if not inner:
            break
        node = inner[-1]
    return node
