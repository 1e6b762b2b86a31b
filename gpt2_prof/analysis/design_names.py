"""What a kernel's text and its compiled name show of its design, for kernels that can't be traced."""

import re
from collections.abc import Iterator

from gpt2_prof.analysis.design_facts import Combining, TensorFragment
from gpt2_prof.analysis.design_trace import SHUFFLES
from gpt2_prof.core.places import Place
from gpt2_prof.source.queries import Code

TEMPLATE = re.compile(r"(\w+)<((?:\((?:unsigned |int|bool)+\)\d+(?:, )?)+)")
# What a template's parameter is taken to be, by its name in lower case without underscores.
MEANINGS = {
    "rows": re.compile(r"k?(?:tile|block)?rows|k?(?:tile|block|b)m"),
    "cols": re.compile(r"k?(?:tile|block)?cols|k?(?:tile|block|b)n"),
    "depth": re.compile(r"k?(?:tile)?depth|k?(?:tile|block|b)k"),
    "thread_rows": re.compile(r"k?threadrows|k?tm"),
    "thread_cols": re.compile(r"k?threadcols|k?tn"),
    "stages": re.compile(r"k?(?:ring|num)?stages"),
    "keys": re.compile(r"k?keys(?:pertile)?"),
}
CUTLASS_TILE = re.compile(r"GemmShape<(?:\(int\))?(\d+), (?:\(int\))?(\d+), (?:\(int\))?(\d+)>")
MMA = re.compile(r"\b(wgmma|mma)\.(?:mma_async\.)?sync\.aligned\.m(\d+)n(\d*)(?:k(\d+))?")
OPERAND_TYPES = {"TF32": ".tf32", "FP16": ".f16", "BF16": ".bf16"}


def _named_arguments(code: Code, compiled_name: str) -> Iterator[tuple[str, int]]:
    for name, listed in TEMPLATE.findall(compiled_name):
        values = [int(number) for number in re.findall(r"\)(\d+)", listed)]
        # Templates of one name in several namespaces can differ in how many numbers they begin with.
        fitting = {
            tuple(names)
            for names in code.template_parameters(name)
            if len(list(filter(None, names))) in (len(values), len(values) + 1)
        }
        if len(fitting) == 1:
            yield from zip(fitting.pop(), values, strict=False)


def template_sizes(code: Code, compiled_name: str) -> dict[str, int]:
    """Return the sizes among a kernel's template arguments, by the keys of MEANINGS."""
    if match := CUTLASS_TILE.search(compiled_name):
        return dict(zip(("rows", "cols", "depth"), map(int, match.groups()), strict=True))
    found: dict[str, int] = {}
    for name, value in _named_arguments(code, compiled_name):
        for meaning, pattern in MEANINGS.items():
            if pattern.fullmatch(name.lower().replace("_", "")):
                found.setdefault(meaning, value)
    return found


def _line_of(match: re.Match[str], statement: Place) -> Place:
    return Place(statement.file, statement.line + match.string.count("\n", 0, match.start()))


def written_fragment(code: Code, kernel: str, precision: str) -> TensorFragment | None:
    """Return the kernel's tensor instruction, if it has only one kind. `precision` is that of the build."""
    found = [
        TensorFragment(
            "wgmma" if match[1] == "wgmma" else "mma.sync",
            tuple(map(int, match.groups()[1:])) if all(match.groups()) else (),
            precision,
            _line_of(match, place),
        )
        for place, text in code.assembly(kernel).items()
        for match in MMA.finditer(text)
        if OPERAND_TYPES.get(precision, "") in text[match.start() :].partition("\n")[0]
    ]
    calls = code.device_calls(kernel)
    found += (TensorFragment("WMMA", (), precision, call.place) for call in calls if call.name == "mma_sync")
    if len({fragment.instruction for fragment in found}) != 1:
        return None
    return found[0] if len({fragment.shape for fragment in found}) == 1 else found[0]._replace(shape=())


def written_copy(code: Code, kernel: str, instruction: str) -> Place | None:
    """Return where the kernel has an instruction that matches a pattern, such as that of `cp.async`."""
    statements = code.assembly(kernel).items()
    return next(
        (_line_of(match, at) for at, text in statements if (match := re.search(instruction, text))), None
    )


def written_combining(code: Code, kernel: str) -> dict[Combining, Place]:
    found = {Combining.TREE: trees[0].place} if (trees := code.trees(kernel)) else {}
    for call in code.device_calls(kernel):
        if call.name in SHUFFLES:
            found.setdefault(Combining.SHUFFLES, call.place)
    return found
