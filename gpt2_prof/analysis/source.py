"""One variant's source, as far as the run has kept it."""

from collections.abc import Mapping
from functools import cached_property

from gpt2_prof.core import BASELINE
from gpt2_prof.core.places import Place
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.source.queries import Code


class TeamSource:
    def __init__(self, record: VariantRecord, by_hash: Mapping[str, str]) -> None:
        self.record = record
        self.texts = {name: by_hash[digest] for name, digest in record.files.items() if digest in by_hash}

    @cached_property
    def code(self) -> Code:
        return Code(self.texts, self.record.macros)

    def own(self, place: Place) -> Place:
        """Return the place with the path of the team's own file, such as kernels_req_0/matmul.cuh."""
        return Place(self.record.origins.get(place.file, place.file), place.line)

    def text(self, place: Place) -> str:
        """Return the line at a place, or nothing if the run lacks it."""
        return "".join(self.texts.get(place.file, "").split("\n")[place.line - 1 : place.line]).strip()

    def is_inherited(self, place: Place) -> bool:
        return self.record.name != BASELINE and place.file not in self.record.changed
