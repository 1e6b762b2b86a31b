"""The record of the assignment's rules, as judged on a build."""

from typing import Literal

from pydantic import BaseModel

RuleLevel = Literal["pass", "warning", "failure"]


class RuleResult(BaseModel):
    rule: str
    level: RuleLevel
    message: str


class Rules(BaseModel):
    results: list[RuleResult]
