"""Verifying generation: each step's logits against a float64 pass over the same tokens."""

import ctypes
import math

import torch
from torch import Tensor

from gpt2_prof.core import Precision, Shape
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.core.precision import logit_limits
from gpt2_prof.measure.verify.accuracy import measure_errors
from gpt2_prof.measure.verify.cache_mistakes import mistaken_logits
from gpt2_prof.measure.verify.trials import CENTRED_ALLOWANCE, Watch, WrongPass, assess_logits
from gpt2_prof.runs.checks import Accuracy, Fault, GenerationStep
from gpt2_prof.workloads.generator import Generator
from gpt2_prof.workloads.model import TorchGpt2

RECOMPUTED_TOKENS = 1 << 14  # in one case. Such steps are independent, so a slow case tries only some.
STEPS_AFTER_RESET = 3
CACHE_ALLOWANCE = 2  # tighter than a whole pass's, so that one key lost among many shows
CLOSER = 10  # how much better than the reference a known bug must fit, to be named
NOT_RESET = (
    "the cache is not reset: the first sequence was right, so a length, position or pointer of the "
    "variant's own outlives it"
)
STUCK = "g_is_prefill is still set after the prompt; clear it after the twelfth layer"


class GenerationTrial:
    """Generating at one shape, judged step by step. The library must have its model open."""

    def __init__(
        self,
        shape: Shape,
        reference: TorchGpt2,
        library: ModelLibrary,
        precision: Precision,
        once: bool = False,
    ) -> None:
        """With `once`, there is one sequence, and it has the special tokens."""
        self.once = once
        self.wrong: WrongPass | None = None  # the latest
        self.shape, self.reference, self.library = shape, reference, library
        self.limits, self.vocab = logit_limits(precision), reference.config.vocab

    def _positions(self, has_cache: bool) -> list[int]:
        """Return the positions to verify: the prompt's last, and those of the new tokens."""
        positions = list(range(self.shape.T - 1, self.shape.length))
        most = max(2, RECOMPUTED_TOKENS // (self.shape.B * self.shape.length))
        return positions if has_cache or len(positions) <= most else [*positions[: most - 1], positions[-1]]

    def _named_bug(self, tokens: Tensor, logits: Tensor, expected: Tensor) -> str:
        def distance(other: Tensor) -> float:
            return measure_errors(logits, other[:, : self.vocab]).relative

        if self.library.call("gpt2prof_stuck_in_prefill", returns=ctypes.c_int):
            return STUCK
        fits = ((distance(wrong), bug) for bug, wrong in mistaken_logits(self.reference, tokens))
        closest, bug = min(fits, key=lambda fit: fit[0])
        return bug if closest <= min(self.limits.relative, distance(expected) / CLOSER) < math.inf else ""

    def _step(self, generator: Generator, position: int, watch: Watch) -> Tensor:
        like = self.reference.weights["wte"]
        logits = torch.full((self.shape.B, len(like)), math.nan, device=like.device)
        self.library.wait()
        with watch():
            generator.do(generator.up_to(position, self.shape.T))
            self.library.copy_logits(logits, logits.numel())
        return logits[:, : self.vocab]

    def _chose_the_largest(self, generator: Generator, logits: Tensor) -> bool:
        chosen = list(generator.chosen)
        are_tokens = all(0 <= token < self.vocab for token in chosen)
        return are_tokens and torch.equal(logits[range(len(chosen)), chosen], logits.amax(1))

    def _sequence(self, seed: int, watch: Watch, after_reset: bool = False) -> list[Accuracy]:
        """Generate one sequence, and return each step's accuracy up to the first that fails."""
        shape, tokens = self.shape, self.reference.tokens(self.shape, seed)
        generator = Generator(self.library, tokens.flatten().tolist(), shape, shape.length - 1)
        if after_reset and not generator.has_cache:
            return []
        hidden, steps = self.reference.hidden(tokens), []
        for position in self._positions(generator.has_cache)[: STEPS_AFTER_RESET if after_reset else None]:
            logits = self._step(generator, position, watch)
            expected = hidden[:, position] @ self.reference.weights["wte"][: self.vocab].T
            allowance = CACHE_ALLOWANCE if generator.has_cache else CENTRED_ALLOWANCE
            steps.append(found := assess_logits(logits, expected, self.limits, allowance))
            if found.passed and self._chose_the_largest(generator, logits):
                continue
            if found.passed:
                found.fail(Fault("the token chosen at temperature 0 is not the likeliest"))
            elif generator.has_cache:
                is_telling = position == shape.T > 2  # after a shorter prompt, several bugs look alike
                named = is_telling and self._named_bug(tokens[:, : position + 1], logits, expected)
                found.explain(NOT_RESET if after_reset else named or "")
            self.wrong = WrongPass(position, logits, found.relative_error)
            new_position = position if position >= shape.T else None
            found.step = GenerationStep(position=new_position, second_sequence=after_reset)
            found.problem += f", after {found.step}"
            break
        return steps

    def verify(self, watch: Watch) -> Accuracy:
        """Return the first failure, or else the worst errors of all steps."""
        steps = self._sequence(int(self.once), watch)
        if steps[-1].passed and not self.once:
            steps += self._sequence(1, watch, after_reset=True)
        if not steps[-1].passed:
            return steps[-1]
        names = "max_error", "rmse", "relative_error", "centred_error"
        worst = {name: max(getattr(step, name) for step in steps) for name in names}
        return steps[-1].model_copy(update=worst)
