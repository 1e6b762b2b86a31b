"""Works out a kernel's design from the team's source, and from the launch that a run measured."""

from dataclasses import replace

from gpt2_prof.analysis.design_facts import KernelDesign as KernelDesign
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.source.queries import Code


def design_in(code: Code, kernel_name: str) -> KernelDesign:
    return KernelDesign(kernel_name, code.definition(kernel_name))


def design_of(results: Results, part: PartProfile) -> KernelDesign | None:
    if not (part.main.threads and part.main.blocks):
        return None
    design = design_in(results.sources[part.variant].code, part.main.kernel)
    return replace(design, threads=int(part.main.threads), blocks=int(part.main.blocks))
