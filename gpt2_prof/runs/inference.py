"""Ops and passes for launches that carry no NVTX ranges, from their names and GPT-2's fixed order.

The elementwise ops and layernorm are known by name. They divide a pass into stretches:

    encoder
    layernorm  qkv attention attproj  residual  layernorm  fc  gelu  fcproj  residual    (each layer)
    layernorm  logits

`fc` stands alone in its stretch, which shows how this variant launches a matmul. That pattern then separates
`qkv` and `attproj` from the attention between them, even if all three use one library kernel. Where the order
is not this one, a kernel gets what its name alone says, or `other`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count, groupby, pairwise

from gpt2_prof.core import ModelConfig
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.ops import OTHER

ANCHORS = {
    "encoder": re.compile(r"encod|embed"),
    "layernorm": re.compile(r"layer_?norm|(?<![a-z])ln(?![a-z])"),
    "residual": re.compile(r"residual"),
    "gelu": re.compile(r"gelu"),
}
PROJECTION = re.compile(r"att(?:n|ention)?_?proj|qkv_?(?:proj|matmul|gemm)")
ATTENTION = re.compile(
    r"att(?:n|ention)|softmax|permute|flash|fmha|(?<![a-z])(?:(?:pre)?att|qk|qkt|pv)(?![a-z])"
)
PRODUCT = re.compile(r"matmul|mat_?mult?|matrix_?mul|gemm|gemv|mma(?![a-z])|nvjet|cutlass")
BATCHED = re.compile(r"batch|bmm")
SECOND_HALF = re.compile(r"split_?k_?reduce")  # cuBLAS adds it to some shapes only
MATMUL, BIAS = "matmul", "bias"
MATMUL_BETWEEN = {("layernorm", "gelu"): "fc", ("gelu", "residual"): "fcproj"}


@dataclass(frozen=True)
class Places:
    """Each launch's site, pass and call. A pass or call that is not evident is None."""

    sites: list[str]
    passes: list[int | None]
    calls: list[int | None]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()


@cache
def _role(kernel: str) -> str:
    """Return the op that a kernel's name suggests, or BIAS, or `?NAME` if it suggests neither."""
    name = snake_case(short_name(kernel))
    anchors = [op for op, pattern in ANCHORS.items() if pattern.search(name)]
    if PROJECTION.search(name):
        return MATMUL
    if ATTENTION.search(name):
        return "attention"
    # A library's kernel may be `cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128>`.
    if PRODUCT.search(name) or (not anchors and "cutlass" in kernel.partition("(")[0]):
        return f"?{name}" if BATCHED.search(name) else MATMUL
    if len(anchors) == 1:
        return anchors[0]
    return BIAS if BIAS in name and not anchors else f"?{name}"


def _anchor(kernel: str) -> str:
    return _role(kernel) if _role(kernel) in ANCHORS else ""


def site_by_name(kernel: str) -> str:
    role = _role(kernel)
    if role == BIAS or SECOND_HALF.search(role):
        return MATMUL
    return OTHER if role.startswith("?") else role


def infer_places(kernels: Sequence[str], model: ModelConfig) -> Places:
    """Place the kernels that one process launched on one GPU, given in order of launch."""
    roles = [_role(kernel) for kernel in kernels]
    starts = [at for at, role in enumerate(roles) if role == "encoder" and (at == 0 or roles[at - 1] != role)]
    places = Places([], [], [])
    passes = previous_norms = 0
    layers = model.layers
    for start, end in pairwise(dict.fromkeys([0, *starts, len(kernels)])):
        sites, calls, norms = _stretches(tuple(kernels[start:end]), layers, followed=end < len(kernels))
        cut_short = end == len(kernels) and norms < previous_norms
        is_pass = roles[start] == "encoder" and norms >= 3 and not cut_short
        places.sites.extend(sites)
        places.calls.extend(calls if is_pass else [None] * len(calls))
        places.passes.extend([passes if is_pass else None] * len(sites))
        if is_pass:
            passes, previous_norms, layers = passes + 1, norms, norms // 2
    return places


@lru_cache(maxsize=64)
def _stretches(
    kernels: tuple[str, ...], layers: int, followed: bool
) -> tuple[list[str], list[int | None], int]:
    """Return the sites and calls of the launches between two encoders, and the number of layernorms."""
    groups = [(anchor, list(members)) for anchor, members in groupby(kernels, _anchor)]
    anchors = [anchor for anchor, _ in groups]
    around = list(zip(["", *anchors[:-1]], [*anchors[1:], ""], strict=True))
    stretches = list(zip(groups, around, strict=True))
    fc = next((own for (anchor, own), pair in stretches if not anchor and pair == ("layernorm", "gelu")), [])
    pattern = [role for role, _ in _units(fc)]
    # A profile that stops within a layer also ends in a layernorm and a matmul.
    norms, gelus = anchors.count("layernorm"), anchors.count("gelu")
    all_layers = followed or (gelus > 0 and gelus % layers == 0)
    reaches_logits = anchors[0] == "encoder" and norms == 2 * gelus + 1 and all_layers

    sites: list[str] = []
    calls: list[int | None] = []
    numbers = count()
    for (anchor, members), pair in stretches:
        parts = [(anchor, len(members))] if anchor else _parts(members, pair, pattern, reaches_logits)
        for site, size in parts:
            sites += [site] * size
            calls += [next(numbers)] * size
        rest = members[sum(size for _, size in parts) :]
        sites += [OTHER] * len(rest) if parts else map(site_by_name, rest)
        calls += [None] * len(rest)
    return sites, calls, norms


def _units(kernels: list[str]) -> list[tuple[str, int]]:
    """Return roles with their numbers of launches: 1, or more for a product with split-K reductions."""
    units: list[tuple[str, int]] = []
    for role in map(_role, kernels):
        if units and SECOND_HALF.search(role):
            units[-1] = (units[-1][0], units[-1][1] + 1)
        else:
            units.append((role, 1))
    return units


def _parts(
    kernels: list[str], around: tuple[str, str], pattern: list[str], last: bool
) -> list[tuple[str, int]]:
    """Return the site and the number of launches of each call in a stretch, from its start."""
    units = _units(kernels)
    roles, sizes, n = [role for role, _ in units], [size for _, size in units], len(pattern)
    if around in MATMUL_BETWEEN and "attention" not in roles:
        return [(MATMUL_BETWEEN[around], len(kernels))]
    if around == ("layernorm", "residual") and 0 < 2 * n < len(roles) and roles[:n] == pattern == roles[-n:]:
        return [("qkv", sum(sizes[:n])), ("attention", sum(sizes[n:-n])), ("attproj", sum(sizes[-n:]))]
    if around == ("layernorm", "") and last and n:
        for expected in (pattern, [role for role in pattern if role != BIAS]):  # the logits have no bias
            if expected and roles[: len(expected)] == expected:
                return [("logits", sum(sizes[: len(expected)]))]
    return []
