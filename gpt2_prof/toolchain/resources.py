"""What each kernel of a build needs, from the assembler's remarks and the launches in the source."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from gpt2_prof.core.occupancy import MOST_THREADS, KernelResources
from gpt2_prof.core.processes import capture
from gpt2_prof.source.launch_sizes import LaunchSize, launch_sizes
from gpt2_prof.toolchain.build import Build
from gpt2_prof.toolchain.ptx import Kernel, without_prefix

ENTRY = re.compile(r"Compiling entry function '(.+?)'(.*?Used \d+ registers[^\n]*)", re.DOTALL)
BOUNDS = re.compile(r"\.(?:max|req)ntid([ \d,]+)")
OURS = "gpt2prof_"


def read_ptxas(printed: str) -> dict[str, KernelResources]:
    """The output of `ptxas -v`, by symbol."""

    def figure(words: str, text: str) -> int:
        return int(found[1]) if (found := re.search(rf"(\d+) {words}", text)) else 0

    return {
        symbol: KernelResources(
            symbol,
            registers=figure("registers", text),
            spilled_bytes=figure("bytes spill stores", text),
            stack_bytes=figure("bytes stack frame", text),
            shared_bytes=figure("bytes smem", text),
        )
        for symbol, text in ENTRY.findall(printed)
    }


def _names(kernels: Sequence[Kernel]) -> list[str]:
    """Return the kernels' names with their template arguments, which tell instances apart."""
    symbols = (without_prefix(kernel.symbol) for kernel in kernels)
    lines = capture(["c++filt", "--no-params", "--", *symbols]).stdout.splitlines()
    arguments = (re.search(rf"\b{re.escape(k.name)}(<.*)", s) for k, s in zip(kernels, lines, strict=True))
    return [k.name + re.sub(r"\w+::", "", a[1] if a else "") for k, a in zip(kernels, arguments, strict=True)]


def resources_of(build: Build) -> list[KernelResources]:
    """Return the needs of the team's kernels that can run."""
    program, used = build.program, read_ptxas(build.printed.decode(errors="replace"))
    reached = dict.fromkeys(program.kernels)
    kernels = [kernel for kernel in reached if kernel.symbol in used and not kernel.name.startswith(OURS)]
    sizes = launch_sizes(build.preprocessed.read_text(errors="replace"), {kernel.name for kernel in kernels})
    found = []
    for kernel, name in zip(kernels, _names(kernels), strict=True):
        threads, dynamic_bytes = sizes.get(kernel.name, LaunchSize(None, None))
        bounds = BOUNDS.search(kernel.bounds)
        most = math.prod(map(int, re.findall(r"\d+", bounds[1]))) if bounds else MOST_THREADS
        found.append(
            replace(
                used[kernel.symbol],
                kernel=name,
                most_threads=most,
                threads=threads,
                dynamic_bytes=dynamic_bytes,
            )
        )
    return sorted(found, key=lambda usage: usage.kernel)
