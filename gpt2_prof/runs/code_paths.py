"""What a build shows of the ways that its code can take. Verification sets out to take each one."""

from collections.abc import Iterable

from pydantic import BaseModel

from gpt2_prof.core.containers import grouped
from gpt2_prof.exports.kernel_names import short_name

SET_UP = "set-up"


class CodePaths(BaseModel):
    """Kernels go by their symbols, so each instance of a template counts. A library's are left out."""

    # By op, those that it can launch. By workload, those that no op or earlier one can. Then SET_UP's.
    kernels: dict[str, list[str]] = {}
    with_shared_memory: list[str] = []
    constants: dict[str, list[int]] = {}  # by op or workload: what its code may compare a size with
    digests: dict[str, str] = {}  # by op: the same only where its source and its compiled code are

    def names_of(self, symbols: Iterable[str]) -> list[str]:
        """Name these kernels for a reader. Where they are only some instances of a template, say so."""
        known = grouped({symbol for own in self.kernels.values() for symbol in own}, short_name)
        return [
            f"`{name}`" + (f" ({len(some)} of its {every} forms)" if len(some) < every else "")
            for name, some in grouped(sorted(set(symbols)), short_name).items()
            for every in [len(known[name])]
        ]
