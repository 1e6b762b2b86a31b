"""A known mistake in a kernel, with its repair."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mistake:
    what: str  # a clause, such as "its variance is divided by C - 1"
    fix: str  # a clause, such as "divide by C"

    def __str__(self) -> str:
        return f"{self.what}; {self.fix}"


Cause = Mistake | str  # why a result is wrong: a known mistake, or only a lead. Empty if nothing is known.
