"""The kernels of a PTX file, each with the device functions that it can call."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpt2_prof.core.containers import digest_of, reachable
from gpt2_prof.exports.kernel_names import short_name

NOT_CODE = re.compile(r"//[^\n]*|^[ \t]*\.(?:loc|file|pragma)\b[^\n]*", re.MULTILINE)
DEFINITION = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^{;]*\{")
TABLE = re.compile(r"^[^\n]*\.(?:global|const)\b[^\n=]*\s([\w$]+)(?:\[\d*\])*\s*=([^;]*);", re.MULTILINE)
INSTRUCTION = re.compile(
    r"(?:^|(?<=[;{}:]))\s*(?:@!?%?\w+\s+)?([a-z][\w.:]*[^\W])(?:\s+([^;]*))?;", re.MULTILINE
)
OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
NAME = re.compile(r"(?<![\w.%$])[A-Za-z_$][\w$]*(?![\w.$])")
NAME_OR_REGISTER = re.compile(rf"{NAME.pattern}|%\w+")
UNSTEADY = re.compile(r"mov\.|ld\.shared")  # their number varies between compiles of one source
RELOCATABLE_PREFIX = re.compile(r"__nv_static_(\d+)_")


class Instruction(NamedTuple):
    opcode: str  # with its modifiers: ld.shared.v4.f32
    operands: list[str]  # the destination first

    @property
    def verb(self) -> str:
        return self.opcode.partition(".")[0]


def without_prefix(symbol: str) -> str:
    """Return a symbol without the id of its file, which -rdc=true puts before a static kernel's name."""
    match = RELOCATABLE_PREFIX.match(symbol)
    return symbol[match.end() + int(match[1]) + 1 :] if match else symbol


@dataclass(frozen=True)
class Kernel:
    symbol: str
    bodies: tuple[str, ...]  # its own, then those of the functions that it reaches

    @property
    def name(self) -> str:
        return short_name(without_prefix(self.symbol))

    @property
    def bounds(self) -> str:
        """Its launch bounds, as the directives that stand before its body."""
        return "".join(re.findall(r"^\.(?:max|min|req)\w+[ \d,]*", self.bodies[0], re.MULTILINE))

    @cached_property
    def functions(self) -> list[list[Instruction]]:
        return [
            [Instruction(opcode, OPERAND.findall(rest)) for opcode, rest in INSTRUCTION.findall(body)]
            for body in self.bodies
        ]

    @cached_property
    def opcodes(self) -> frozenset[str]:
        return frozenset(instruction.opcode for function in self.functions for instruction in function)

    @property
    def has_shared_memory(self) -> bool:
        return any(".shared" in body for body in self.bodies)

    @cached_property
    def digest(self) -> str:
        """The same for two kernels that differ only in names and line numbers."""
        numbers: dict[str, str] = {}
        text = NAME.sub(lambda name: numbers.setdefault(name[0], f"${len(numbers)}"), self.bodies[0])
        others = sorted(NAME.sub("$", body).split() for body in self.bodies[1:])
        words = sorted(opcode for opcode in self.opcodes if "." not in opcode)
        return digest_of(text.split(), others, words)

    @cached_property
    def outline(self) -> str:
        """Which instructions and constants it has, whatever their order and registers.

        nvcc does not always give one kernel the same PTX twice. So equal digests show that a kernel
        is unchanged, and only different outlines that it has changed.
        """
        steps = (step for function in self.functions for step in function if not UNSTEADY.match(step.opcode))
        blanked = (f"{step.opcode} {NAME_OR_REGISTER.sub('', ','.join(step.operands))}" for step in steps)
        return digest_of(sorted(blanked))


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return len(text)


def read_kernels(ptx: str) -> list[Kernel]:
    text = NOT_CODE.sub("", ptx)
    bodies, entries, position = {}, [], 0
    while definition := DEFINITION.search(text, position):
        position = _closing_brace(text, definition.end())
        # Launch bounds stand between the parameters and the body, and are part of the kernel.
        bounds = "".join(f"{bound};\n" for bound in re.findall(r"\.(?:max|min|req)\w+[ \d,]*", definition[0]))
        bodies[definition[2]] = bounds + text[definition.end() : position]
        if definition[1] == "entry":
            entries.append(definition[2])
    mentions = {name: set(NAME.findall(body)) for name, body in (dict(TABLE.findall(text)) | bodies).items()}

    def kernel(entry: str) -> Kernel:
        called = reachable([entry], lambda name: mentions[name] & mentions.keys()) & bodies.keys()
        return Kernel(entry, (bodies[entry], *(bodies[name] for name in sorted(called - {entry}))))

    return [kernel(entry) for entry in entries]
