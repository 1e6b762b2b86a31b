"""The matmul, which the model calls at five sites. The weight is (N, K), and the logits have no bias."""

import math
from collections.abc import Callable

from gpt2_prof.core import FLOAT, Dims, ModelConfig, Peer, Shape, Work
from gpt2_prof.core.mistakes import Cause, Mistake
from gpt2_prof.ops.op import Buffers, Group, HardInput, Op, OpCase, Operands, Part, Tensor

INPUT_OF_SITE = {"qkv": "ln1", "attproj": "attention", "fc": "ln2", "fcproj": "gelu", "logits": "hidden"}
STALE_WEIGHTS = Mistake(
    "it multiplies by the weights of an earlier call", "keep a copy for each `weight` pointer, or none"
)


def products(shape: Shape, model: ModelConfig) -> dict[str, Dims]:
    return {site: Dims(shape.tokens, n, k) for site, (n, k) in model.matmuls.items()}


def work(d: Dims) -> Work:
    return Work(2 * d.M * d.N * d.K, FLOAT * (d.M * d.K + d.N * d.K + d.M * d.N))


def operands(data: Operands, d: Dims) -> tuple[Tensor, Tensor]:
    """Return the input and the weight.

    Random weights are scaled so that the outputs have the same size at any K.
    """
    weight = "wte" if data.site == "logits" else f"{data.site}w"
    inp = data.tensor(INPUT_OF_SITE.get(data.site, "inp"), d.M, d.K)
    return inp, data.tensor(weight, d.N, d.K, scale=0.5 / math.sqrt(d.K))


def make_case(data: Operands) -> OpCase:
    from gpt2_prof.ops.torch_calls import cublas_calls

    dims = data.dims
    inp, weight = operands(data, dims)
    bias = None if data.site == "logits" else data.tensor(f"{data.site}b", dims.N, scale=0.25)
    expected = inp.double() @ weight.double().T
    mistakes: dict[Cause, Callable[[], Tensor]] = {}
    if bias is not None:
        mistakes["the bias is left out"] = lambda: expected - bias
        if "earlier weight" in data.known:
            mistakes[STALE_WEIGHTS] = lambda: inp.double() @ data.known["earlier weight"].T + bias
    return OpCase(
        expected if bias is None else expected.add_(bias),
        work(dims),
        scalars={"B": data.shape.B, "T": data.shape.T, "C": dims.K, "OC": dims.N, "bias": None},
        inputs={"inp": inp},
        weights={"weight": weight} if bias is None else {"weight": weight, "bias": bias},
        mistakes=mistakes,
        peer=lambda: (Peer.of("cublas", data.precision), cublas_calls(inp, weight, bias)),
    )


def _part(site: str) -> Part:
    def work_at(shape: Shape, model: ModelConfig) -> Work:
        return work(products(shape, model)[site])

    return Part(
        site,
        Group.MATMULS,
        work_at,
        calls=lambda model: 1 if site == "logits" else model.layers,
        is_product=True,
        label=f"{site} matmul",
        noun=f"the {site} matmul",
        short_label=site,
    )


def _other_weights(site: str) -> HardInput:
    """The same call with the last block's weights, at another address. Every other case has the first's."""

    def tensors(data: Operands) -> Buffers:
        last = {name: data.known[f"last {name}"] for name in (f"{site}w", f"{site}b")}
        return {**last, "earlier weight": data.known[f"{site}w"]}

    return HardInput(f"the last block's {site} weights", tensors, product=site)


OP = Op(
    "matmul",
    "float* out, float* inp, float* weight, float* bias, int B, int T, int C, int OC",
    make_case,
    # The last part takes the calls whose site is not known.
    parts=(*map(_part, INPUT_OF_SITE), Part("matmul", Group.MATMULS, is_product=True, noun="the matmul")),
    products=products,
    range_dims="B * T, OC, C",
    cleared={"out": "B * T * OC"},
    shorter_sums={"C": 256},  # still several times around a ring of tiles
    hard_inputs=tuple(_other_weights(site) for site in INPUT_OF_SITE if site != "logits"),
)
