"""What a run knows of how a stack was put together, and of the optimizations that it loses."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from gpt2_prof.core.words import listed
from gpt2_prof.ops import label


class StackLoss(BaseModel):
    """Something of one overlay's that a stack lacks. Paths are from the workspace's root."""

    # `file`: another version of it is taken. `kernels`: they are not run. `launch`: they get other sizes.
    kind: Literal["file", "kernels", "launch"]
    overlay: str
    file: str  # that has it
    line: int = 0
    rival: str  # the stack's file that is the cause
    rival_is_spare: bool = False  # it has nothing to do with its own overlay's technique
    part: str = ""
    kernels: list[str] = []  # or cuBLAS's routines

    @property
    def _kernels(self) -> str:
        return listed(f"`{name}`" for name in self.kernels)

    @property
    def problem(self) -> str:
        if self.kind == "file":
            return f"{self.rival} replaces {self.file}, which {self.overlay} runs"
        if self.kind == "launch":
            return f"{self.rival} launches {self._kernels} with other sizes than {self.file} gives it"
        return f"{self.rival} does not run {self.overlay}'s {label(self.part)}, {self._kernels}"

    @property
    def remedy(self) -> str:
        if self.kind == "launch":
            return f"put the launch at {self.file}:{self.line} into {self.rival}"
        if self.kind == "kernels":
            return f"make {self.rival} use {self._kernels} of {self.file}"
        return f"leave out {self.rival}" if self.rival_is_spare else f"merge {self.file} with {self.rival}"


def problems_of(losses: Sequence[StackLoss]) -> str:
    return "; ".join(dict.fromkeys(loss.problem for loss in losses))


def how_to_merge(losses: Sequence[StackLoss]) -> str:
    steps = listed(dict.fromkeys(loss.remedy for loss in losses))
    return f"copy the overlays into one new folder, and there {steps}"


class StackFacts(BaseModel):
    by_op: bool = False  # copying its folders, as typing its name does, gives other code
    # The overlays' own versions of files that it does without, since their techniques are for other ops.
    left_out: list[str] = []
    losses: list[StackLoss] = []


class RefusedStack(BaseModel):
    """A stack that a run would have measured, had its overlays fitted together."""

    name: str
    losses: list[StackLoss] = []
    error: str = ""  # the compiler's first

    @property
    def problem(self) -> str:
        both = problems_of(self.losses), self.error and f"its files do not compile together: {self.error}"
        return "; ".join(filter(None, both))

    @property
    def remedy(self) -> str:
        if self.losses:
            return how_to_merge(self.losses)
        return "copy the overlays into one new folder, and settle that clash there"
