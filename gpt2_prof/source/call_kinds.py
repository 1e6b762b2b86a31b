"""Kinds of library call: the matrix products, and those that an op should not make every time it runs."""

import re
from enum import Enum


class CallKind(Enum):
    HANDLE = "handle"
    ALLOCATION = "allocation"
    SYNCHRONIZE = "synchronize"


NAMES = {
    CallKind.HANDLE: re.compile(r"cublas(?:Lt)?Create|cudaStreamCreate\w*"),
    CallKind.ALLOCATION: re.compile(r"cudaMalloc(?!\w*Async)\w*|cudaHostAlloc"),
    CallKind.SYNCHRONIZE: re.compile(r"cuda(?:Device|Stream|Thread)Synchronize"),
}
MATRIX_CALL = re.compile(r"cublas\w*(?:[Gg]emm|Matmul$)")  # the name of a library's matrix product
SYMBOL_SUFFIX = re.compile(r"(?:_v\d+|_ptsz|_ptds)+$")


def plain_name(symbol: str) -> str:
    """A routine as a source names it, without what NVIDIA's headers and profilers append."""
    return SYMBOL_SUFFIX.sub("", symbol)


def kind_of(name: str) -> CallKind | None:
    return next((kind for kind, names in NAMES.items() if names.fullmatch(plain_name(name))), None)
