"""What FP16 costs kernels_fastest on real text. Offline, GPT2PROF_TEST_WEIGHTS names the weights."""

import json
import os

import pytest
from kernel_builds import build_for_tests

from gpt2_prof.core import InputError
from gpt2_prof.measure.bench.plan import PATH_VARIABLE
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import PerplexityJob, peer_environment
from gpt2_prof.measure.text.perplexity import TOKENS
from gpt2_prof.runs.records import Perplexity, Scored
from gpt2_prof.workloads.weights import find_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]


@pytest.mark.parametrize("path", ["", "portable"], ids=["default", "portable"])
def test_perplexity_is_within_a_thousandth_of_fp32s(tmp_path, path):
    try:
        checkpoint = find_checkpoint(os.environ.get("GPT2PROF_TEST_WEIGHTS", "openai-community/gpt2"))
    except InputError as error:
        pytest.skip(str(error))
    subjects, tokens = [Scored.PASS, Scored.DECODING], json.loads(TOKENS.read_bytes())
    library = build_for_tests("fastest", "model").library
    job = PerplexityJob(
        library=library, checkpoint=checkpoint, tokens=tokens, subjects=subjects, device="cuda"
    )
    outcome = run_in_child(job, tmp_path / "log", 300, env=peer_environment() | {PATH_VARIABLE: path})
    scores = outcome.results(Perplexity)
    print(*scores, sep="\n")
    assert {score.subject: score.ratio for score in scores} == pytest.approx(
        dict.fromkeys(subjects, 1), abs=1e-3
    )
