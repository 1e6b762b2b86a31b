"""The child process that runs one variant's kernels against the reference, and keeps a journal."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from gpt2_prof.core.model import Shape
from gpt2_prof.core.precision import Limits, logit_limits, op_limits
from gpt2_prof.measure import reference
from gpt2_prof.measure.compare import measure_errors
from gpt2_prof.measure.guards import Guarded
from gpt2_prof.measure.library import Argument, KernelFault, ModelLibrary
from gpt2_prof.measure.symptoms import describe_mismatch, describe_strays
from gpt2_prof.measure.tokens import seeded_tokens
from gpt2_prof.measure.verify_cases import FORWARD, Case, Event, VerifyJob
from gpt2_prof.runs.records import Check

MATMUL_INPUTS = {"qkv": "ln1", "attproj": "attention", "fc": "ln2", "fcproj": "gelu", "logits": "hidden"}
ZEROED_ATT = (
    "it is right only if its scratch buffers hold no NaN and `att` starts at zero, which the course does once"
)


@dataclass
class Call:
    """An op's arguments after `out`, and what `out` must become."""

    arguments: list[Argument]
    expected: Tensor
    inputs: dict[str, Guarded]  # must come back unchanged
    scratch: dict[str, Guarded] = field(default_factory=dict)
    mistakes: dict[str, Callable[[], Tensor]] = field(default_factory=dict)  # what a known bug would give


class Verifier:
    def __init__(self, job: VerifyJob, in_kernels: Callable[[bool], None] = lambda _: None) -> None:
        """`in_kernels` hears when the team's code begins and ends: only in between is it to blame."""
        self.job, self.in_kernels = job, in_kernels
        self.model = reference.TorchGpt2.reference(Path(job.checkpoint), job.device)
        self.library = ModelLibrary(Path(job.library))
        self.activations = cache(self._activations)

    def tokens(self, shape: Shape, seed: int = 0) -> Tensor:
        tokens = list(seeded_tokens(shape, self.model.config.vocab, seed))
        return torch.tensor(tokens, dtype=torch.int32, device=self.job.device).view(shape.B, shape.T)

    def _activations(self, shape: Shape) -> dict[str, Tensor]:
        """Each op is tried on what it would meet in the first block, outliers and all."""
        weights, tokens = self.model.weights, self.tokens(shape)
        encoded = reference.encoder(tokens, weights["wte"], weights["wpe"])
        return {"encoded": encoded, "hidden": self.model.hidden(tokens), **self.model.block(encoded, 0)}

    def prepare(self, case: Case, alignment: int) -> Call:
        config, weights, a = self.model.config, self.model.weights, self.activations(case.shape)
        b, t, c = case.shape.B, case.shape.T, config.channels

        def activation(name: str) -> Guarded:
            return Guarded.holding(a[name], alignment)

        def scratch(floats: int) -> Guarded:
            return Guarded([floats], self.job.device, alignment)

        if case.op == "encoder":
            wte, wpe = Guarded.holding(weights["wte"]), Guarded.holding(weights["wpe"])
            return Call([self.tokens(case.shape), wte, wpe, b, t, c], a["encoded"], {"wte": wte, "wpe": wpe})
        if case.op == "layernorm":
            x, mean, rstd = activation("residual"), scratch(1), scratch(1)
            weight, shift = map(Guarded.holding, self.model.parameters("ln2", 0))
            inputs = {"inp": x, "weight": weight, "bias": shift}
            return Call(
                [mean, rstd, x, weight, shift, b, t, c], a["ln2"], inputs, {"mean": mean, "rstd": rstd}
            )
        if case.op == "matmul":
            x, (n, k) = activation(MATMUL_INPUTS[case.site]), config.matmuls[case.site]
            w, bias = (weights["wte"], None) if case.site == "logits" else self.model.parameters(case.site, 0)
            inputs = {"inp": x, "weight": Guarded.holding(w)} | (
                {} if bias is None else {"bias": Guarded.holding(bias)}
            )
            expected = functional.linear(x.values.double(), w, bias)
            call = Call([x, inputs["weight"], inputs.get("bias"), b, t, k, n], expected, inputs)
            if bias is not None:
                call.mistakes = {"the bias is left out": lambda: expected - bias}
            return call
        if case.op == "attention":
            heads = config.heads
            inp, qkvr, att = (
                scratch(b * t * max(3 * c, heads * t)),
                scratch(3 * b * t * c),
                scratch(b * heads * t * t),
            )
            inp.values[: 3 * b * t * c] = a["qkv"].flatten()
            call = Call(
                [qkvr, att, inp, b, t, c, heads], a["attention"], {}, {"inp": inp, "qkvr": qkvr, "att": att}
            )
            call.mistakes = {
                "the causal mask is lost": lambda: reference.attention(a["qkv"], heads, causal=False)
            }
            return call
        if case.op == "residual":
            x, y = activation("encoded"), activation("attproj")
            return Call([x, y, b * t * c], a["residual"], {"inp1": x, "inp2": y})
        x = activation("fc")
        return Call([x, b * t * 4 * c], a["gelu"], {"inp": x})

    def launch(self, case: Case, call: Call) -> Check:
        out = Guarded(call.expected.shape, self.job.device, case.alignment or 16)
        before = {name: buffer.values.clone() for name, buffer in call.inputs.items()}
        self.library.wait()  # a team's own stream would not wait for torch's
        self.in_kernels(True)
        self.library.launch(case.op, out, *call.arguments)
        self.library.wait()
        self.in_kernels(False)

        limits = op_limits(self.job.precision if case.op in ("matmul", "attention") else "fp32")
        check = compare(case, out.values, call.expected, limits, call.mistakes)
        for name, buffer in {"out": out, **call.scratch, **call.inputs}.items():
            if any(strays := buffer.strays()):
                problem, cause = describe_strays(name, *strays)
                return check.model_copy(update={"passed": False, "problem": problem, "cause": cause})
            if name in before and not torch.equal(buffer.values, before[name]):
                problem = f"it overwrites its input `{name}`"
                return check.model_copy(
                    update={"passed": False, "problem": problem, "cause": "the model reads it again"}
                )
        return check

    def check_op(self, case: Case) -> Check:
        check = self.launch(case, self.prepare(case, case.alignment or 16))
        if check.passed or case.op != "attention":
            return check
        # The course zeroes `att` once and leaves numbers in other scratch. The second call sees leftovers.
        call = self.prepare(case, case.alignment or 16)
        call.scratch["att"].values.zero_()
        call.scratch["qkvr"].values.fill_(0.5)
        qkv = call.scratch["inp"].values.nan_to_num_(0.5).clone()
        for _ in range(2):
            call.scratch["inp"].values.copy_(qkv)
            if not (check := self.launch(case, call)).passed:
                return check
        return check.model_copy(update={"warning": ZEROED_ATT})

    def check_forward(self, case: Case) -> Check:
        """Two passes on different tokens: timing repeats passes, so the second must be right too."""
        config, shape = self.model.config, case.shape
        logits = torch.empty(shape.B, shape.T, config.padded_vocab, device=self.job.device)
        with self.library.model(Path(self.job.checkpoint)):
            for seed in (1, 0):
                expected = self.model.logits(self.tokens(shape, seed))[..., : config.vocab]
                self.library.wait()
                self.in_kernels(True)
                self.library.forward(seeded_tokens(shape, config.vocab, seed), shape)
                self.library.wait()
                self.library.copy_logits(logits.fill_(math.nan), logits.numel())
                self.in_kernels(False)
                check = compare(
                    case, logits[..., : config.vocab], expected, logit_limits(self.job.precision), {}
                )
                if not check.passed:
                    break
            self.in_kernels(True)  # gpt2_free
        return check

    def check(self, case: Case) -> Check:
        return self.check_forward(case) if case.op == FORWARD else self.check_op(case)


def compare(
    case: Case, output: Tensor, expected: Tensor, limits: Limits, mistakes: dict[str, Callable[[], Tensor]]
) -> Check:
    errors = measure_errors(output, expected)
    check = case.result(errors.within(limits), relative_limit=limits.relative)
    if math.isfinite(errors.rmse):
        check.max_error, check.rmse, check.relative_error = errors.max_error, errors.rmse, errors.relative
    if not check.passed:
        check.problem, check.cause = describe_mismatch(output, expected, errors, limits)
        for mistake, result in mistakes.items():
            if measure_errors(output, result()).relative <= limits.relative:
                check.cause = mistake
    return check


def main() -> None:
    job = VerifyJob.model_validate_json(Path(sys.argv[1]).read_text())
    with Path(sys.argv[2]).open("a", buffering=1) as journal:

        def note(event: Event) -> None:
            print(event.model_dump_json(), file=journal)

        verifier = Verifier(job, lambda inside: note(Event(index=index, in_kernels=inside)))
        for index, case in enumerate(job.cases):
            try:
                note(Event(index=index, check=verifier.check(case)))
            except KernelFault as fault:
                sys.exit(f"CUDA error: {fault}")


if __name__ == "__main__":
    main()
