"""Taking double precision out of a kernel: its constants, its variables and its math functions."""

import re
from collections.abc import Iterator

from gpt2_prof.core.containers import closure
from gpt2_prof.core.words import listed
from gpt2_prof.source.device import FLOATING, MATH_CONSTANT
from gpt2_prof.source.edits import Replacement, SourceEdit
from gpt2_prof.source.lexer import DIRECTIVE, LEXEME, masked, words
from gpt2_prof.source.rewriting.written import KernelEntry, TextChange, WrittenCode, callee

FUNCTIONS = re.compile(
    r"(?:r?sqrt|exp2?|log(?:2|10|1p)?|pow|tanh?|sinh?|cosh?|erfc?|fabs|fmax|fmin|fma)(?= *\()"
)
IN_MEMORY = re.compile(
    r"\bdouble[234]\b|\bdouble *(?:const *)?[*&]|__shared__ [^;]*\bdouble\b|sizeof *\( *double"
)
SMALLEST, LARGEST = 1e-37, 3e38  # of a float

Span = tuple[str, int, int]  # a file, and a range of its offsets


def _spans(entry: KernelEntry) -> list[Span]:
    """Return the kernel, the functions that it calls, and the definitions of the constants that they name."""
    code = entry.code
    nodes = dict.fromkeys(part.frame.function.node for part in entry.reached)
    defines = {
        re.split(r"\W", line["argument"])[0]: (file, line.start("argument"), line.end())
        for file, text in code.texts.items()
        for line in DIRECTIVE.finditer(masked(text))
        if line["name"] == "define"
    }

    def named_in(span: Span) -> Iterator[Span]:
        file, start, end = span
        for word in sorted(words(code.texts[file][start:end])):
            if word in defines:
                yield defines[word]
            elif (variable := code.variable(word)) and variable.is_constant:
                yield variable.declaration.place.file, variable.declaration.start, variable.declaration.end

    return list(closure(((node.place.file, node.start, node.end) for node in nodes), named_in))


def _as_float(word: re.Match[str]) -> tuple[str, str] | None:
    """Return a word's new text, and the clause that describes such changes."""
    text, before = word[0], word.string[: word.start()].rstrip()
    if (number := FLOATING.fullmatch(text)) and not number[1] and not text.lower().endswith("l"):
        return f"{text}f", "give each constant an `f`"
    if text == "double":
        return "float", "declare `float` for `double`"
    if MATH_CONSTANT.fullmatch(text) and not before.endswith(("(float)", "float(", "<float>(", "define")):
        return f"(float){text}", f"cast `{text}` to `float`"
    if FUNCTIONS.match(word.string, word.start()) and not before.endswith((":", ".", ">")):
        return f"{text}f", f"call `{text}f`"
    return None


def in_single_precision(code: WrittenCode, kernel: str) -> list[SourceEdit]:
    """Doubles in memory get no edit, as their size and layout would change too."""
    changes, clauses = [], []
    for entry in code.entries(kernel)[:1]:
        printed = [part.node for part in entry.reached if callee(part.node) == "printf"]
        for file, start, end in _spans(entry):
            text = masked(code.texts[file])
            if IN_MEMORY.search(text, start, end):
                return []
            for word in LEXEME.finditer(text, start, end):
                is_printed = any(n.place.file == file and n.start <= word.start() < n.end for n in printed)
                if is_printed or not (new := _as_float(word)) or code.functions(word[0]):
                    continue
                if FLOATING.fullmatch(word[0]) and float(word[0]) and not SMALLEST < float(word[0]) < LARGEST:
                    return []
                changes.append(TextChange(file, Replacement(*word.span(), new[0])))
                clauses.append(new[1])
    return code.edits(f"In `{kernel}`, {listed(dict.fromkeys(clauses))}.", changes)
