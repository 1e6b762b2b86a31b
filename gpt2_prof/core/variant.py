"""One version of a team's kernels."""

import re
from dataclasses import dataclass

BASELINE = "baseline"
MODEL = "gpt2.cuh"  # the header that runs the ops in order, and that an overlay may replace


def course_order(overlay: str) -> tuple[bool, str]:
    """The required overlays first, and op_9 before op_10."""
    return not overlay.startswith("req_"), re.sub(r"\d+", lambda number: number[0].zfill(9), overlay)


@dataclass(frozen=True)
class Variant:
    overlays: tuple[str, ...] = ()  # in the order in which they are copied over the baseline
    macros: tuple[tuple[str, str], ...] = ()  # names and values
    against: str = BASELINE  # the name of the variant that it is measured against

    @classmethod
    def named(cls, name: str) -> "Variant":
        """From `baseline`, an overlay such as `req_0`, or a stack such as `req_1+req_3`."""
        return cls(tuple(overlay for overlay in name.split("+") if overlay != BASELINE))

    @property
    def name(self) -> str:
        return "@".join(["+".join(self.overlays) or BASELINE, *map("=".join, self.macros)])

    @property
    def flags(self) -> list[str]:
        return [f"-D{name}={value}" for name, value in self.macros]
