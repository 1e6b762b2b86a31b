"""The record of the assignment's rules, as judged on a build."""

from typing import Any, Literal

from pydantic import BaseModel

from gpt2_prof.core.places import Place

RuleLevel = Literal["pass", "warning", "failure"]
Use = Literal["used", "unused", "unsettled"]
IF_UNUSED = "if it is meant to run, include it from a header that is in the build; otherwise it does no harm"


class RuleResult(BaseModel):
    """One rule's verdict. `message` is for people; a program takes what it needs from the other fields."""

    rule: str
    level: RuleLevel
    message: str  # the problem and then the remedy
    problem: str = ""  # for a rule that passed, the evidence
    remedy: str = ""
    flag: str = ""  # the command-line flag that the remedy asks for
    places: list[Place] = []  # by the team's own paths, such as kernels_req_0/matmul.cuh
    kernels: list[str] = []  # those that break the rule
    formats: list[str] = []  # of the tensor instructions that the rule found, such as TF32
    mma_shapes: list[str] = []  # of the `mma.sync` instructions that it found, such as m16n8k8
    use: Use | None = None  # whether the build has the technique that the rule looks for
    technique: str = ""  # the one that the build shows, where the folder's title names another
    merged: bool = False  # the overlay's files are already in the baseline

    @classmethod
    def of(cls, rule: str, level: RuleLevel, problem: str, remedy: str = "", **facts: Any) -> "RuleResult":
        """Return a result whose message is the problem followed by the remedy."""
        message = f"{problem}; {remedy}" if remedy else problem
        return cls(rule=rule, level=level, message=message, problem=problem, remedy=remedy, **facts)


class Rules(BaseModel):
    results: list[RuleResult]
