"""One of attention's products, which cuBLAS computes over all T x T scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SHORT_LAUNCH_MS
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.slowdown import KernelProblem


@dataclass(frozen=True)
class MaskedHalf(KernelProblem):
    name = "work on masked scores"
    suggestion = "Cut the rows into a few bands, and give each only the keys up to its last row."
    evidence = "the library computes all T×T scores, of which the mask hides half"
    in_host_code = True
    is_whole_cause = False
    explains = (Factor.WORK, Factor.INSTRUCTIONS)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """cuBLAS knows nothing of the mask, so one launch for a whole product can't skip what that hides."""
        part = case.part
        configurations = part.signature - {helper.config for helper in part.helpers}
        whole = len(configurations) == 1 and part.main_launches == part.calls
        if (
            part.in_library
            and part.name in ("qk", "pv")
            and whole
            and part.kernel_ms > 3 * SHORT_LAUNCH_MS * part.main_launches
        ):
            yield cls(case, 0.45)
