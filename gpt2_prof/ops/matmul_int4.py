"""A prototype: FP16 activations times int4 weights, with an FP16 scale for each group along K."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gpt2_prof.core import Dims, Limits, Peer, Work
from gpt2_prof.core.library import Library, OnDevice
from gpt2_prof.ops import matmul
from gpt2_prof.ops.op import Op, OpCase, Operands, Tensor

FP16_ROUNDING = Limits(max_error=2**-10, rmse=2**-11, relative=2**-11)
FEW_ROWS = Dims(16, 2560, 8192)


@dataclass(frozen=True)
class Quantized:
    levels: Tensor  # (N, groups, group size), from -8 to 7
    scales: Tensor  # (N, groups), FP16

    @classmethod
    def of(cls, weight: Tensor, group_size: int) -> "Quantized":
        """Round to nearest. A group's largest weight gets level -8, so that all 16 levels are used."""
        groups = weight.reshape(len(weight), -1, group_size)
        largest = groups.gather(2, groups.abs().argmax(2, keepdim=True))
        scales = (largest / -8).half()
        levels = (groups / scales).nan_to_num(0, 0, 0).round().clamp(-8, 7)
        return cls(levels.char(), scales.squeeze(2))

    @property
    def codes(self) -> Tensor:
        """(N, K / 2) bytes, with the even k in the low four bits."""
        nibbles = (self.levels.flatten(1) + 8).byte()
        return nibbles[:, 0::2] | nibbles[:, 1::2] << 4

    @property
    def weight(self) -> Tensor:
        """(N, K) in FP16: what the kernel multiplies by."""
        return (self.levels.float() * self.scales.float().unsqueeze(2)).half().flatten(1)


def launch_int4(library: Library, buffers: Sequence[OnDevice], d: Dims, group: int, slices: int = 0) -> None:
    """The buffers are out, inp, codes and scales."""
    library.request("prototype_matmul_int4", *buffers, d.M, d.N, d.K, group, slices)


def make_case(data: Operands) -> OpCase:
    from gpt2_prof.ops.torch_calls import cublas_calls

    dims, group = data.dims, data.group_size or data.dims.K
    inp, exact = matmul.operands(data, dims)
    inp, quantized = inp.half(), Quantized.of(exact, group)
    inputs, weight = {"inp": inp, "codes": quantized.codes, "scales": quantized.scales}, quantized.weight
    return OpCase(
        inp.double() @ weight.double().T,
        Work(matmul.work(dims).flops, sum(x.nbytes for x in inputs.values()) + 2 * dims.M * dims.N),
        weights=inputs,
        half_limits=FP16_ROUNDING,
        peer=lambda: (Peer.CUBLAS_FP16, cublas_calls(inp, weight)),
        launcher=lambda library, buffers, _: partial(
            launch_int4, library, [buffers[name] for name in ("out", *inputs)], dims, group
        ),
    )


OP = Op("matmul-int4", "", make_case, shim="prototypes", products=matmul.products, bench_sizes=(FEW_ROWS,))
