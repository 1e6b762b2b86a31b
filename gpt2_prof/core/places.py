"""A line of a team's source."""

from typing import NamedTuple


class Place(NamedTuple):
    file: str  # as it is staged, such as kernels/matmul.cuh
    line: int
