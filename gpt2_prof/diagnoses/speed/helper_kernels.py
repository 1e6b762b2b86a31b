"""Kernels beside a product's own that convert, transpose or add to its operands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.profile import HelperKernel
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import brief, listed
from gpt2_prof.diagnoses.cases import PartCase, function_of
from gpt2_prof.diagnoses.lines import Spot, spots_at
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.ops import OPS

WEIGHT = list(OPS["matmul"].types).index("weight")


def _works_on_weights(helper: HelperKernel, case: PartCase) -> bool:
    """Such a kernel takes as long for few tokens as for many, and its threads cover the weights."""
    part, results, config = case.part, case.results, helper.config
    if not (shape := part.shape) or not (dims := results.manifest.settings.model.matmuls.get(part.name)):
        return False
    for other in results.main_profiles(part.variant):
        if other.shape and max(other.shape.tokens / shape.tokens, shape.tokens / other.shape.tokens) >= 4:
            twins = (h for twin in other.among([part.name]) for h in twin.helpers if h.config == config)
            return bool(config.blocks) and any(0.67 < twin.ms / helper.ms < 1.5 for twin in twins)
    threads = (config.blocks or 0) * (config.threads or 0)
    sizes = math.prod(dims), *(shape.tokens * side for side in dims)
    weights, *activations = (threads > 0 and size / threads in (1, 2, 4, 8) for size in sizes)
    return weights and not any(activations)


@dataclass(frozen=True)
class HelperPasses(KernelProblem):
    """Helper kernels that each make a pass over the product's input or output."""

    helpers: Sequence[HelperKernel]

    name = "helper kernels"
    in_main_kernel = False
    in_host_code = True
    on_weights = False

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        if helpers := [h for h in case.part.own_helpers if _works_on_weights(h, case) == cls.on_weights]:
            yield cls(case, sum(helper.ms for helper in helpers) / case.part.ms, helpers)

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(helper.config.kernel for helper in self.helpers))

    @property
    def evidence(self) -> str:
        names = listed(f"`{brief(kernel, 70)}`" for kernel in self.kernels[:3])
        where = (
            "over the weights in every call, though they never change"
            if self.on_weights
            else "beside the product itself"
        )
        return f"{names} {'run' if len(self.kernels) > 1 else 'runs'} {where}"

    @property
    def part_ms(self) -> float:
        return sum(helper.ms for helper in self.helpers)

    @property
    def cost(self) -> str:
        """These kernels are timed, so this is no estimate."""
        return f"That takes {self.time_lost}."

    @property
    def price(self) -> str:
        return duration(self.ms)

    def locate(self) -> list[Spot]:
        """One kernel may convert both operands, so prefer the launches whose arguments fit."""
        launches = self.case.source.code.launches(function_of(self.part.name))
        sites = [site for site in launches if site.kernel in self.kernels]
        fitting = [site for site in sites if (WEIGHT in site.inputs) == self.on_weights]
        return spots_at(site.place for site in fitting or sites)

    @property
    def suggestion(self) -> str:
        if self.part.in_library:
            return "cuBLASLt can add a bias as it stores; other such work can join the kernel before."
        return "Do that work inside the product's kernel, as it loads or stores its tiles."
