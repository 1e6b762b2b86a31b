"""A prototype: attention's projection as one product for each head, all adding into the same output."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from gpt2_prof.core import Peer, Shape
from gpt2_prof.core.library import Call, Library, OnDevice, c_ints
from gpt2_prof.ops import matmul
from gpt2_prof.ops.op import Buffers, Op, OpCase, Operands, Tensor


def launch_shared_output(library: Library, products: Sequence[tuple[OnDevice, Tensor, Tensor]]) -> None:
    """Each product is (out, inp, weight). The last two may be slices of wider matrices."""
    pointers = [(ctypes.c_void_p * len(products))(*(p[i].data_ptr() for p in products)) for i in range(3)]
    sizes = [(x.shape[0], w.shape[0], x.shape[1], x.stride(0), w.stride(0)) for _, x, w in products]
    library.request(
        "prototype_matmul_shared_output", *pointers, *map(c_ints, zip(*sizes, strict=True)), len(products)
    )


def make_case(data: Operands) -> OpCase:
    from gpt2_prof.ops.torch_calls import replayed

    dims, head_size = data.dims, data.model.channels // data.model.heads
    inp, weight = matmul.operands(data, dims)
    columns = {f"head {k // head_size}": slice(k, k + head_size) for k in range(0, dims.K, head_size)}
    heads = {name: inp[:, own].contiguous() for name, own in columns.items()}
    pairs = [(heads[name], weight[:, own].T) for name, own in columns.items()]
    total = inp.new_empty(dims.M, dims.N)

    def loop() -> Tensor:
        for index, (x, w) in enumerate(pairs):
            total.addmm_(x, w, beta=min(index, 1))
        return total

    def launcher(library: Library, buffers: Buffers, _: ExitStack) -> Callable[[], None]:
        out, whole = buffers["out"], buffers["weight"]
        products = [(out, buffers[name], whole[:, own]) for name, own in columns.items()]
        return partial(launch_shared_output, library, products)

    def peer() -> tuple[Peer, dict[str, Call]]:
        return Peer.CUBLAS_TF32, {
            "loop with beta = 1": loop,
            "loop with beta = 1, CUDA graph": replayed(loop),
        }

    expected, weights = inp.double() @ weight.double().T, {**heads, "weight": weight}
    return OpCase(expected, matmul.work(dims), weights=weights, peer=peer, launcher=launcher)


OP = Op(
    "matmul-shared-output",
    "",
    make_case,
    shim="prototypes",
    products=lambda shape, model: {"attproj": matmul.products(shape, model)["attproj"]},
    bench_sizes=(Shape(4, 64),),
)
