"""The C++ that is generated from the ops: the shim's entry points, and the macros that open NVTX ranges."""

import re
from pathlib import Path

from gpt2_prof.ops import MODEL_OPS, OPS
from gpt2_prof.ops.op import Op
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.generate import Method
from gpt2_prof.workspace.generation import method_of, names_cache_globals, resizes
from gpt2_prof.workspace.sources import Sources

SHIMS = Path(__file__).parent / "shims"


def ops_in(shim: str, sources: Sources) -> list[Op]:
    return [op for op in OPS.values() if op.shim == shim and op.parameters and sources.defines(op)]


def ops_with_macros(sources: Sources) -> list[Op]:
    """Return the ops whose ranges a macro opens. instrument.py gives the others' calls theirs."""
    present = (op for op in MODEL_OPS.values() if not op.optional or sources.defines(op))
    return [op for op in present if sources.model.suits_macro(op)]


def entry_point(op: Op) -> str:
    """Return an op's C function. Its parameters get a prefix, since a team's macro may be called N."""
    parameters = ", ".join(f"{kind} g_{name}" for name, kind in op.types.items())
    arguments = ", ".join(f"g_{name}" for name in op.types)
    return f"void {op.symbol}({parameters}) {{ {op.function}({arguments}); }}"


def driver_macros(sources: Sources) -> list[str]:
    """What gpt2prof_driver.h needs to know of the variant."""
    method = method_of(sources)
    facts = {
        "GLOBALS": method is Method.GLOBALS,
        "OWN_LOOP": method is Method.OWN_LOOP,
        "RESIZES": resizes(sources),
    }
    return [f"#define GPT2PROF_{name} {holds:d}" for name, holds in facts.items()]


def shim_source(shim: str, sources: Sources) -> str:
    entries = [workload.entry_points for workload in WORKLOADS.values() if shim == "model"]
    entries += map(entry_point, ops_in(shim, sources))
    text = (SHIMS / f"{shim}.cu").read_text(encoding="utf-8")
    macros = driver_macros(sources) if shim == "model" else []
    return "\n".join([*macros, text, 'extern "C" {', *entries, "}\n"])


def range_macro(op: Op) -> str:
    """Make each call of the op run inside a range. The range object lives until the statement ends."""

    def bracketed(expression: str) -> str:
        return re.sub(r"[A-Za-z_]\w*", r"(\g<0>)", expression)

    steps = [f"gpt2prof_clear({name}, size_t(1) * {bracketed(size)})" for name, size in op.cleared.items()]
    steps.append(f'Gpt2profRange("{op.name}"{", " if op.range_dims else ""}{bracketed(op.range_dims)})')
    opening, definition = ", ".join(steps), ""
    if op.cleared or op.range_dims:  # only these need the arguments by name
        definition = f"#define {op.symbol.upper()}({', '.join(op.types)}, ...) {opening}\n"
        opening = f"{op.symbol.upper()}(__VA_ARGS__, 0)"
    return f"{definition}#define {op.function}(...) ({opening}, {op.function}(__VA_ARGS__))\n"


def generated_files(shim: str, sources: Sources) -> dict[str, str]:
    """Return, by name, the files to write beside the staged gpt2.cuh."""
    macros = "".join(map(range_macro, ops_with_macros(sources)))
    files = {"gpt2prof_shim.cu": shim_source(shim, sources), "gpt2prof_ranges.h": macros}
    if names_cache_globals(sources):
        files["gpt2prof_globals.cpp"] = (SHIMS / "cache_globals.cpp").read_text(encoding="utf-8")
    return files
