"""Checking the whole model, on the run's weights or on those of a small model."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.verify.cases import CUT_MODEL, SMALL_MODEL, WHOLE_VOCABULARY, VerifyCase
from gpt2_prof.measure.verify.generation_trial import GenerationTrial
from gpt2_prof.measure.verify.judging import judged
from gpt2_prof.measure.verify.likely_causes import RACE
from gpt2_prof.measure.verify.probes import cause_of_wrong_pass
from gpt2_prof.measure.verify.trials import PhaseTrial, Watch, WrongPass
from gpt2_prof.runs.checks import Accuracy
from gpt2_prof.workloads import PHASES
from gpt2_prof.workloads.checkpoint import read_checkpoint, write_tensors
from gpt2_prof.workloads.forward import COURSE_SHAPE, PASS
from gpt2_prof.workloads.generate import GENERATE
from gpt2_prof.workloads.hard_weights import HARD_WEIGHTS, small_config, telling_weights
from gpt2_prof.workloads.model import TorchGpt2

MADE_UP = (SMALL_MODEL, WHOLE_VOCABULARY, CUT_MODEL.name, *HARD_WEIGHTS)
SLOW_PASS_S = 0.5  # a large pass that takes longer is made once, since the small ones are repeated


class Model(NamedTuple):
    checkpoint: Path
    reference: TorchGpt2
    library: ModelLibrary  # it has met no other weights


class PassChecker:
    def __init__(self, job: VerifyJob, watch: Watch, reference: TorchGpt2, library: ModelLibrary) -> None:
        self.job, self.watch, self.own = job, watch, Model(job.checkpoint, reference, library)
        self.file = ExitStack()  # that of the latest made-up model. It has no name, so a crash leaves none.
        self._weights, self._made_up = cache(telling_weights), lru_cache(1)(self._make_up)
        if job.scan and any(case.op == PASS.name for case in job.cases):  # drawn while the first cases run
            Thread(target=self._weights, args=[small_config(reference.config)], daemon=True).start()

    def _make_up(self, site: str, full_size: bool) -> Model:
        config = self.own.reference.config
        config = config if full_size else small_config(config, site == WHOLE_VOCABULARY)
        if site == CUT_MODEL.name:
            _, tensors = read_checkpoint(self.own.checkpoint)
        elif hard := HARD_WEIGHTS.get(site):
            tensors = {name: values.copy() for name, values in self._weights(config).items()}
            hard.change(tensors, config)
        else:
            tensors = self._weights(config)
        self.file.close()
        file = self.file.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        write_tensors(file, config, lambda name, shape: tensors[name][: shape[0]])
        file.flush()
        checkpoint = Path(f"/proc/self/fd/{file.fileno()}")
        with self.watch():  # a library's static initialisers are the team's code
            library = ModelLibrary.anew(self.job.library)
        library.launched()
        return Model(checkpoint, TorchGpt2.reference(checkpoint, self.job.device), library)

    def model(self, case: VerifyCase) -> Model:
        return self._made_up(case.site, case.full_size) if case.site in MADE_UP else self.own

    @contextmanager
    def _on_new_model(self, case: VerifyCase) -> Iterator[GenerationTrial | PhaseTrial]:
        checkpoint, reference, library = self.model(case)
        on_model = case.shape, reference, library, self.job.precision
        usual_s = SLOW_PASS_S if case.shape.tokens > COURSE_SHAPE.tokens else math.inf
        with ExitStack() as opened:
            opened.enter_context(library.model(checkpoint))
            if case.op == GENERATE:
                yield GenerationTrial(*on_model, once=case.scanned)
            else:
                yield PhaseTrial(PHASES.get(case.site, PASS), *on_model, 0 if case.scanned else usual_s)
            with self.watch():  # gpt2_free is the team's code too
                opened.close()

    def _is_right_at_first(self, case: VerifyCase) -> bool:
        with self._on_new_model(case) as trial:
            return isinstance(trial, PhaseTrial) and trial.verify_timed_tokens(self.watch).passed

    def _passes(self, case: VerifyCase) -> tuple[Accuracy, WrongPass | None]:
        with self._on_new_model(case) as trial:
            found = judged(case, trial, self.watch, self.job.changes_output)
        return found, None if found.passed else trial.wrong

    def check(self, case: VerifyCase, examine: bool) -> Accuracy:
        """With `examine`, a wrong pass is repeated, to tell a race from a fixed error."""
        found, wrong = self._passes(case)
        is_named = case.op == GENERATE and found.cause and not case.hard
        if wrong and examine and not is_named and case.site != CUT_MODEL.name:
            is_right_at_first = partial(self._is_right_at_first, case)
            cause = cause_of_wrong_pass(wrong, lambda: self._passes(case)[1], is_right_at_first)
            if cause == RACE:
                found.vary(cause)
            elif not (case.hard or case.op == GENERATE):  # those have causes of their own
                found.explain(cause)
        return found
