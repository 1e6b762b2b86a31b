"""Where a file gives a name its constant value, exactly enough to write another value there.

The file is read as it is written: no macro is expanded, and every branch of an #if counts.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from gpt2_prof.source.definitions import PARAMETERS
from gpt2_prof.source.lexer import DIRECTIVE, Token, directives, masked
from gpt2_prof.source.syntax import NAMES, Syntax, parse, short_name

VALUES = ("value", "default_value", "default_type")
DECLARATIONS = ("declaration", "field_declaration")
BRACKETS = ("initializer_list", "argument_list")
TYPE_PARAMETERS = ("type_parameter_declaration", "variadic_type_parameter_declaration")
SCOPED = ("qualified_identifier", "template_function")
ASSIGNED = re.compile(r" *(?:=(?!=)|\{)")
# In a value, these show that it reaches into another definition.
NESTED = ("assignment_expression", "init_declarator")


class Meaning(Enum):
    SETTABLE = auto()
    UNCLEAR = auto()  # it may define a constant, but in a form that can't be set
    OTHER = auto()  # a variable, a parameter, a function or something's member
    USE = auto()


class Mention(NamedTuple):
    meaning: Meaning
    file: str
    line: int
    start: int  # of a settable one's value, in the file's text
    end: int
    value: str


class Constant(NamedTuple):
    name: str
    value: str  # as it is written
    is_default: bool = False  # of a template's parameter


@lru_cache(maxsize=64)
def _as_written(text: str) -> tuple[str, dict[int, Syntax]]:
    """Return the code without its directives, and its names by their offsets."""
    plain = DIRECTIVE.sub(lambda match: " " * len(match[0]), masked(text) + "\n").replace("\n", " ")
    nodes = parse("", [Token(plain, 1)]).descendants()
    return plain, {node.start: _declarator(node) for node in nodes if node.kind in NAMES}


def _is_constant(declaration: Syntax) -> bool:
    qualifiers = {node.text for node in declaration.of_kind("type_qualifier")}
    return declaration.kind in DECLARATIONS and not qualifiers.isdisjoint({"const", "constexpr"})


def _declarator(name: Syntax) -> Syntax:
    """The name with its scope and template arguments, as in `Config<int>::TILE`."""
    while name.role == "name" and name.parent and name.parent.kind in SCOPED:
        name = name.parent
    return name


def _value_of(declarator: Syntax) -> Syntax | None:
    """What a constant, an enumerator, an alias or a template's parameter is given."""
    owner = declarator.parent
    if not owner or not (outer := owner.parent) or declarator.role not in ("declarator", "name"):
        return None
    if owner.kind == "alias_declaration":
        return owner.child("type")
    is_constant = _is_constant(outer if owner.kind == "init_declarator" else owner)
    if not (is_constant or owner.kind == "enumerator" or outer.kind == "template_parameter_list"):
        return None
    following = owner.children[owner.children.index(declarator) + 1 :]
    return following[0] if following and following[0].role in VALUES else None


def _span(value: Syntax, name_end: int, code: str) -> tuple[int, int] | None:
    """The text to replace, if the parser and the text around it leave no doubt."""
    ending = re.compile(r"\s*[,;>}]").match(code, value.end)
    if value.is_damaged or not ending or "#" in code[value.start : value.end]:
        return None
    holder = next((node for node in value.ancestors() if node.end >= ending.end()), value)
    if ending[0].endswith(",") and holder.is_damaged:  # the comma may be one of the value's own
        return None
    # `parse` blanks the first parentheses of `(A) * B`, so the value may begin before its node.
    opening = re.compile(r"\s*=?\s*(\(?) *").fullmatch(code, name_end, value.start)
    if not opening or any(node.kind in NESTED for node in value.descendants()):
        return None
    if value.kind in BRACKETS:
        return (value.start + 1, value.end - 1) if len(value.children) <= 1 else None
    return opening.start(1), value.end


def _is_plain_code(name: Syntax) -> bool:
    """Whether it is in a statement or a parameter that the parser has read without a doubt."""
    for node in name.ancestors():
        if node.is_damaged or node.kind == "template_argument_list":
            return False
        if node.kind in (*DECLARATIONS, *PARAMETERS) or node.kind.endswith("_statement"):
            return True
    return False


def _meaning(name: Syntax, is_assigned: bool) -> Meaning:
    """Return what a name means where it has no value to replace."""
    owner = name.parent or name
    is_declared = name.role == "declarator" or (owner.kind.endswith("declarator") and not name.role)
    if owner.kind == "enumerator" and name.role == "name":
        return Meaning.UNCLEAR
    if is_declared and owner.kind not in (*DECLARATIONS, "pointer_declarator", "reference_declarator"):
        # Such as an array of constants, or `const int A(B)`, which may be a function.
        around = (node for node in name.ancestors() if not node.kind.endswith("declarator"))
        if _is_constant(next(around)):
            return Meaning.UNCLEAR
    if is_assigned:
        return Meaning.OTHER if _is_plain_code(name) else Meaning.UNCLEAR
    if owner.kind.endswith("declarator") and owner.parent and owner.parent.kind in PARAMETERS:
        return Meaning.USE  # the grammar reads `dim3 grid(A * B)` as the declaration of a function
    return Meaning.OTHER if is_declared or owner.kind in TYPE_PARAMETERS else Meaning.USE


def mentions_of(name: str, file: str, text: str) -> list[Mention]:
    """Return each place where a file has the name, and what it means there."""
    code, (plain, nodes) = masked(text) + "\n", _as_written(text)
    mentions, line, counted_to = [], 1, 0
    for match in re.finditer(rf"(?:(?P<macro># *define +)|(?P<member>(?:::|\.|->) *))?\b{name}\b", code):
        start, end = match.end() - len(name), match.end()
        line, counted_to = line + text.count("\n", counted_to, start), start
        node, span = nodes.get(start), None
        is_assigned = bool(ASSIGNED.match(code if plain[start] == " " else plain, end))
        if match["macro"]:
            meaning, span = Meaning.OTHER, None if code[end] == "(" else (end, code.index("\n", end))
        elif node is None:  # in a directive, or in code that the parser gave up on
            meaning = Meaning.UNCLEAR if is_assigned else Meaning.USE
        elif value := _value_of(node):
            meaning, span = Meaning.UNCLEAR, _span(value, node.end, code)
        else:
            meaning = _meaning(node, is_assigned)
        if span:
            written = code[slice(*span)].rstrip()
            start, end = span[0] + len(written) - len(written.lstrip()), span[0] + len(written)
            meaning = Meaning.SETTABLE
        elif match["member"] and meaning is Meaning.USE:
            meaning = Meaning.OTHER
        mentions.append(Mention(meaning, file, line, start, end, " ".join(code[start:end].split())))
    return mentions


@lru_cache(maxsize=64)
def constants_in(text: str) -> list[Constant]:
    """Return the object-like macros, constants, enumerators and template defaults, in the text's order."""
    found = {}
    for define in directives(text, "define"):
        name, *body = define.argument.split(maxsplit=1) or [""]
        if name.isidentifier():
            found[define.end] = Constant(name, "".join(body))
    for offset, name_node in _as_written(text)[1].items():
        if (value := _value_of(name_node)) and (span := _span(value, name_node.end, masked(text))):
            is_default = value.role.startswith("default") and bool(
                value.parent and value.parent.kind not in DECLARATIONS
            )
            found[offset] = Constant(short_name(name_node), masked(text)[slice(*span)].strip(), is_default)
    return [found[offset] for offset in sorted(found)]
