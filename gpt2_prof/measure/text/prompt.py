"""Continuing a prompt with a variant's kernels, once they are shown to generate the right logits."""

from pathlib import Path

from tokenizers import Tokenizer

from gpt2_prof.core import CheckFailed, InputError, ModelConfig, Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.engine.blame import outside_cause
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.text.prompt_worker import NewToken, TextJob, TextRequest
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.parent import verify
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.workloads.generate import GENERATE

END_OF_TEXT = "<|endoftext|>"
MAX_PROMPT_CHARACTERS = 100_000


def text_request(
    prompt: str, tokenizer: Tokenizer, model: ModelConfig, new: int, temperature: float, seed: int
) -> TextRequest:
    """Tokenize a prompt, and refuse one that does not fit. An empty prompt begins a new text."""
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"the prompt has over {MAX_PROMPT_CHARACTERS:,} characters; shorten it")
    tokens = tokenizer.encode(prompt.encode(errors="replace").decode() or END_OF_TEXT).ids
    if len(tokens) + new > model.max_positions:
        raise InputError(
            f"the prompt's {len(tokens):,} tokens and {new} new ones exceed the model's "
            f"{model.max_positions:,} positions; shorten it, or lower --tokens"
        )
    if model.vocab != tokenizer.get_vocab_size():
        raise InputError(f"these weights have {model.vocab:,} tokens, unlike the tokenizer; use GPT-2's")
    return TextRequest(tokens, new, temperature, seed)


def failed_check(
    run: RunFolder, variant: VariantRecord, request: TextRequest, device: str = "cuda"
) -> Check | None:
    """Verify the first few steps after a prompt of this length, and return the check if it fails."""
    settings, shape = run.load().settings, Shape(1, len(request.prompt), min(request.new, 8))
    job = VerifyJob(
        library=run.library(variant.name),
        checkpoint=Path(settings.checkpoint),
        precision=variant.precision or "fp32",
        cases=[VerifyCase(GENERATE, GENERATE, shape, None)],
        device=device,
    )
    verification = verify(job, run.output(variant.name, "verify"), settings.timeout_s)
    write_record(run.record(variant.name, "verify"), verification)
    (check,) = verification.checks
    return None if check.passed else check


def continued(
    run: RunFolder, variant: VariantRecord, request: TextRequest, tokenizer: Tokenizer
) -> list[NewToken]:
    settings, name = run.load().settings, variant.name
    job = TextJob(
        library=run.library(name),
        checkpoint=Path(settings.checkpoint),
        end_token=tokenizer.token_to_id(END_OF_TEXT),
        cublas=run.verification(name).cublas,
        request=request,
    )
    outcome = run_in_child(job, run.output(name, "generate"), settings.timeout_s)
    if not outcome.reached("done"):
        raise outside_cause("generation", outcome.ending) or CheckFailed(
            f"{name} {outcome.ending.describe()}"
        )
    return outcome.results(NewToken)
