"""The functions, variables and type aliases that a team's files define."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

from gpt2_prof.core.places import Place
from gpt2_prof.source.directives import Macro, lex
from gpt2_prof.source.macros import Expander, macros_to_expand
from gpt2_prof.source.syntax import NAMES, Syntax, last_name, parse, qualifiers_of, short_name

CLASSES = ("struct_specifier", "class_specifier")
PARAMETERS = ("parameter_declaration", "optional_parameter_declaration", "variadic_parameter_declaration")
BLOCKS = ("compound_statement", "for_statement", "lambda_expression", "function_definition")


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    declaration: Syntax
    declarator: Syntax

    @property
    def type(self) -> Syntax | None:
        return self.declaration.child("type")

    @cached_property
    def words(self) -> set[str]:
        """The words before its name, such as `static`, `const` and `float`."""
        first = self.declaration.child("declarator") or self.declarator
        return set(first.source[self.declaration.start : first.start].decode().split())

    @property
    def value(self) -> Syntax | None:
        # The grammar reads `dim3 grid(x, y)` as the declaration of a function.
        return self.declarator.child("value") or self.declarator.child("parameters")

    @property
    def is_indirect(self) -> bool:
        """Whether it is a pointer or a reference."""
        inner = self.declarator.child("declarator") if self.declarator.kind == "init_declarator" else None
        return (inner or self.declarator).kind in ("pointer_declarator", "reference_declarator")

    @property
    def is_constant(self) -> bool:
        return "constexpr" in self.words or ("const" in self.words and not self.is_indirect)

    @property
    def is_static(self) -> bool:
        return bool(self.words & {"static", "thread_local"})

    def is_visible_at(self, use: Syntax) -> bool:
        block = next((node for node in self.declaration.ancestors() if node.kind in BLOCKS), None)
        return block is None or self.declarator.start <= use.start < block.end


def variables_of(declaration: Syntax) -> Iterator[Variable]:
    for declarator in declaration.having("declarator"):
        bindings = declarator.of_kind("structured_binding_declarator")
        for name in bindings[0].children if bindings else [declarator]:
            yield Variable(short_name(name), declaration, declarator)


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    place: Place
    scope: tuple[str, ...]  # its namespaces and classes, outermost first
    node: Syntax
    signature: Syntax

    @cached_property
    def specifiers(self) -> set[str]:
        return set(self.node.source[self.node.start : self.signature.start].decode().split())

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.specifiers

    def runs_on(self, device: bool) -> bool:
        if device:
            return bool(self.specifiers & {"__device__", "constexpr"})
        return "__host__" in self.specifiers or not self.specifiers & {"__device__", "__global__"}

    @cached_property
    def parameters(self) -> list[Syntax]:
        lists = self.signature.having("parameters")
        return [node for listed in lists for node in listed.of_kind(*PARAMETERS) if node.text != "void"]

    @property
    def template_parameters(self) -> list[Syntax]:
        lists = self.node.parent.having("parameters") if self.node.parent else []
        return [node for listed in lists for node in listed.children]

    def accepts(self, count: int) -> bool:
        plain, optional, packs = (sum(node.kind == kind for node in self.parameters) for kind in PARAMETERS)
        return plain <= count and (count <= plain + optional or packs > 0)

    @cached_property
    def _variables(self) -> dict[str, list[Variable]]:
        found = defaultdict(list)
        for node in self.node.descendants():
            in_lambda = node.kind in PARAMETERS and any(
                outer.kind == "lambda_declarator" for outer in node.ancestors()
            )
            if node.kind in ("declaration", "for_range_loop") or node in self.parameters or in_lambda:
                for variable in variables_of(node):
                    found[variable.name].append(variable)
        return found

    @cached_property
    def variable(self) -> Callable[[Syntax], Variable | None]:
        """Gives the local variable or parameter that a name means where it stands."""
        return cache(self._variable)

    def _variable(self, use: Syntax) -> Variable | None:
        named = self._variables.get(use.text, [])
        return next((variable for variable in reversed(named) if variable.is_visible_at(use)), None)

    @cached_property
    def assignments(self) -> dict[Variable, list[Syntax]]:
        """The right sides of `x = ...` and `x.member = ...`."""
        found: dict[Variable, list[Syntax]] = defaultdict(list)
        for node in self.node.descendants():
            if node.kind == "assignment_expression" and node.operator == "=":
                target = node.children[0]
                if target.kind == "field_expression" and target.operator == ".":
                    target = target.children[0]
                if target.kind == "identifier" and (variable := self.variable(target)):
                    found[variable] += node.having("right")
        return found


@dataclass
class Definitions:
    root: Syntax
    functions: list[Function] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)  # globals and static members
    classes: set[str] = field(default_factory=set)
    aliases: dict[str, str] = field(default_factory=dict)


def _names_defined_by(node: Syntax) -> Iterator[str]:
    if node.kind in ("translation_unit", "template_declaration", "declaration", "type_definition", "ERROR"):
        yield from (name for child in node.children for name in _names_defined_by(child))
    if node.kind == "function_definition" and (function := function_at(node)) and not function.scope:
        yield function.name
    elif node.kind in ("declaration", "type_definition"):
        yield from (variable.name for variable in variables_of(node) if "extern" not in variable.words)
    elif node.kind == "alias_declaration" or (node.kind.endswith("_specifier") and node.child("body")):
        yield short_name(node.child("name"))


def file_scope_names(text: str) -> set[str]:
    """Return the functions, variables and types that a text defines outside any braces."""
    return set(filter(str.isidentifier, _names_defined_by(SourceIndex({"": text}).in_file("").root)))


def function_at(node: Syntax) -> Function | None:
    declarators = (inner for outer in node.having("declarator") for inner in outer.descendants())
    signature = next((inner for inner in declarators if inner.kind == "function_declarator"), None)
    if not signature or not (name := last_name(signature)):
        return None
    around = [outer for outer in node.ancestors() if outer.kind in ("namespace_definition", *CLASSES)]
    named = [name for outer in reversed(around) for name in outer.having("name")]
    scope = [part.strip() for name in named for part in name.text.split("<")[0].split("::")]
    return Function(
        name.text, name.place, (*scope, *qualifiers_of(signature.child("declarator"))), node, signature
    )


@lru_cache(maxsize=256)
def definitions_in(file: str, text: str, macros: tuple[tuple[str, Macro], ...]) -> Definitions:
    return definitions_under(parse(file, Expander(dict(macros)).expand(lex(text).tokens)))


def definitions_under(root: Syntax) -> Definitions:
    found = Definitions(root)
    for node in found.root.descendants():
        if node.kind == "function_definition" and (function := function_at(node)):
            found.functions.append(function)
        elif node.kind in CLASSES:
            found.classes.add(short_name(node.child("name")))
        elif node.kind in ("alias_declaration", "type_definition") and (meaning := node.child("type")):
            found.aliases[short_name(node)] = meaning.text
        elif node.kind == "field_declaration":
            found.variables += [variable for variable in variables_of(node) if variable.is_static]
        elif node.kind == "declaration" and all(outer.kind not in BLOCKS for outer in node.ancestors()):
            found.variables += variables_of(node)
    return found


class SourceIndex:
    """Finds definitions by their short names. A file is parsed only when it has a name that is sought."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = dict(texts)
        self.in_file = cache(self._parse)
        self._mentioning = cache(self._files_with)

    @cached_property
    def _macros(self) -> dict[str, Macro]:
        defined = (item for text in self._texts.values() for item in lex(text).macros.items())
        return {name: macro for name, macro in defined if macro.undefined_at is None}

    def _parse(self, file: str) -> Definitions:
        lexed = lex(self._texts[file])
        macros = macros_to_expand(lexed.words, self._macros | lexed.macros)
        return definitions_in(file, self._texts[file], macros)

    def _files_with(self, name: str) -> list[Definitions]:
        return [self.in_file(file) for file, text in self._texts.items() if name and name in text]

    def functions(self, name: str) -> list[Function]:
        return [
            function
            for file in self._mentioning(name)
            for function in file.functions
            if function.name == name
        ]

    def kernels(self, name: str) -> list[Function]:
        return [function for function in self.functions(name) if function.is_kernel]

    def variable(self, name: str) -> Variable | None:
        named = (
            variable
            for file in self._mentioning(name)
            for variable in file.variables
            if variable.name == name
        )
        return next(named, None)

    def variables_with(self, word: str) -> list[Variable]:
        """Return the global variables that are declared with a word such as `__constant__`."""
        return [
            variable
            for file in self._mentioning(word)
            for variable in file.variables
            if word in variable.words
        ]

    def uses(self, name: str) -> list[Syntax]:
        """Return where the code has the name, directly or through a macro, and does not declare it."""
        macros = (
            [key for key, macro in self._macros.items() if name in macro.body]
            if self._mentioning(name)
            else []
        )
        roots = dict.fromkeys(file.root for word in (name, *macros) for file in self._mentioning(word))
        names = (node for root in roots for node in root.descendants() if node.kind in NAMES)
        return [node for node in names if node.role != "declarator" and node.text == name]

    def is_class(self, name: str) -> bool:
        return any(name in file.classes for file in self._mentioning(name))

    def alias(self, name: str) -> str:
        """The type that a `using` or `typedef` gives this name; empty if there is none."""
        return next((file.aliases[name] for file in self._mentioning(name) if name in file.aliases), "")
