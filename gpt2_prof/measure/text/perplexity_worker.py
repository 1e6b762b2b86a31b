"""The child process that scores a text, in float32."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from gpt2_prof.core import Shape
from gpt2_prof.core.library import ModelLibrary, c_ints
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import PerplexityJob, Remark
from gpt2_prof.measure.verify.guards import Guarded
from gpt2_prof.measure.verify.trials import Watch
from gpt2_prof.ops import local_attention
from gpt2_prof.runs.records import Perplexity, Scored
from gpt2_prof.workloads import forward
from gpt2_prof.workloads.generator import Generator
from gpt2_prof.workloads.model import TorchGpt2

DECODED_LENGTH = 256  # each token takes a step, so decoding gets shorter sequences, side by side
MOST_DECODED = 4
MOST_LOSS = 600  # its exponential is still a number
UNTRAINED = 0.1  # a perplexity above this share of the vocabulary is little better than guessing


def prompt_of(subject: Scored, shape: Shape) -> int:
    """Return the prompt's length. For decoding it is half, so that both ways into the cache count."""
    return shape.T // 2 if subject is Scored.DECODING else 1


class Scorer:
    def __init__(self, job: PerplexityJob, watch: Watch) -> None:
        self.job, self.watch, self.library = job, watch, ModelLibrary(job.library)
        self.model = TorchGpt2.peer(job.checkpoint, job.device)
        self.config = self.model.config

    def shape_of(self, subject: Scored) -> Shape:
        """Return the shape of as many whole sequences as the text fills."""
        length = min(self.config.max_positions, len(self.job.tokens))
        if subject is not Scored.DECODING:
            return Shape(len(self.job.tokens) // length, length)
        length = min(length, DECODED_LENGTH)
        return Shape(min(MOST_DECODED, len(self.job.tokens) // length), length)

    def _rows(self, shape: Shape) -> Tensor:
        return torch.tensor(self.job.tokens[: shape.tokens], device=self.job.device).view(shape.B, shape.T)

    def _loss(self, logits: Tensor, following: Tensor) -> float:
        return functional.cross_entropy(logits[:, : self.config.vocab], following).item()

    def mean_loss(self, logits_of: Callable[[Tensor], Tensor], shape: Shape, prompt: int = 1) -> float:
        """Return the mean loss of the tokens after the prompt. `logits_of` takes a batch of one."""
        rows = self._rows(shape)
        return fmean(self._loss(logits_of(row[None])[0, prompt - 1 : -1], row[prompt:]) for row in rows)

    def _team_logits(self, *sizes: int) -> Tensor:
        logits = torch.empty(*sizes, self.config.padded_vocab, device=self.job.device)
        self.library.copy_logits(logits, logits.numel())
        return logits

    def _team_pass(self, shape: Shape) -> float:
        """Return the loss of one pass over all sequences, so that code which mixes them up shows."""
        rows = self._rows(shape)
        with self.watch():
            forward.drive(self.library, c_ints(rows.flatten().tolist()), shape).run()
            self.library.wait()
            logits = self._team_logits(shape.B, shape.T)
        return fmean(self._loss(own[:-1], row[1:]) for own, row in zip(logits, rows, strict=True))

    def _team_decoding(self, shape: Shape) -> float:
        rows, prompt, losses = self._rows(shape), prompt_of(Scored.DECODING, shape), []
        generator = Generator(self.library, rows.flatten().tolist(), shape, shape.T - 1)
        for position in range(prompt - 1, shape.T - 1):
            with self.watch():
                generator.do(generator.up_to(position, prompt))
                logits = self._team_logits(shape.B)
            losses.append(self._loss(logits, rows[:, position + 1]))
        return fmean(losses)

    def _team_window(self, qkv: Tensor, heads: int) -> Tensor:
        batch, length, channels = *qkv.shape[:2], qkv.shape[2] // 3
        out, qkvr = Guarded((batch, length, channels), qkv.device), Guarded(qkv.shape, qkv.device)
        arguments = out, qkvr, Guarded.holding(qkv), batch, length, heads, channels // heads
        self.library.wait()  # a team's own stream would not wait for torch's
        with self.watch():
            self.library.call(local_attention.OP.symbol, *arguments)
            self.library.wait()
        return out.values

    def loss_of(self, subject: Scored, shape: Shape) -> float:
        windows: dict[Scored, Callable[[Tensor, int], Tensor]] = {
            Scored.KERNEL: self._team_window,
            Scored.WINDOW: local_attention.reference,
            Scored.WINDOW_AND_FIRST: partial(local_attention.reference, keeps_first=True),
        }
        if subject in windows:
            return self.mean_loss(replace(self.model, attend=windows[subject]).logits, shape)
        with self.library.model(self.job.checkpoint):
            return self._team_decoding(shape) if subject is Scored.DECODING else self._team_pass(shape)


@torch.no_grad()
def score_text(job: PerplexityJob, channel: Channel) -> None:
    scorer = Scorer(job, channel.in_kernels)
    unchanged = cache(partial(scorer.mean_loss, scorer.model.logits))
    for subject in job.subjects:
        shape = scorer.shape_of(subject)
        reference_loss = unchanged(shape, prompt_of(subject, shape))
        if not reference_loss <= math.log(UNTRAINED * scorer.config.vocab):
            channel.post(
                Remark(text="these weights predict the text little better than chance, as random ones do")
            )
            return
        if math.isfinite(loss := scorer.loss_of(subject, shape)):
            own, reference = math.exp(min(loss, MOST_LOSS)), math.exp(reference_loss)
            channel.post(Perplexity(subject=subject, shape=shape, perplexity=own, reference=reference))


if __name__ == "__main__":
    serve(PerplexityJob, score_text)
