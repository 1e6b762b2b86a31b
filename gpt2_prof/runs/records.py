"""The records of perplexities, source texts and counters by line."""

from enum import StrEnum

from pydantic import BaseModel

from gpt2_prof.core.records import StoredShape
from gpt2_prof.exports.ncu_source import LineCounters


class Scored(StrEnum):
    """What predicted the text that a perplexity is of."""

    PASS = "forward"  # the variant's own gpt2_forward
    DECODING = "generate"  # its own steps, with its cache
    KERNEL = "window-kernel"  # the reference model, with the variant's windowed attention in every layer
    WINDOW = "window-reference"  # the same with the reference's windowed attention
    WINDOW_AND_FIRST = "window-and-first-token"  # the same, where every query also sees the first token


class Perplexity(BaseModel):
    subject: Scored
    shape: StoredShape  # the sequences. Each token but a sequence's first is predicted.
    perplexity: float
    reference: float  # of the unchanged model, on the same tokens

    @property
    def ratio(self) -> float:
        return self.perplexity / self.reference

    @property
    def is_usable(self) -> bool:
        return all(1 <= value < 1e30 for value in (self.perplexity, self.reference))


class Perplexities(BaseModel):
    scores: list[Perplexity]


class SourceTexts(BaseModel):
    by_hash: dict[str, str]  # the hashes are those of each variant's `files`


class LaunchLines(BaseModel):
    launch_id: int  # its row in ncu.csv
    lines: list[LineCounters]


class SourceCounters(BaseModel):
    launches: list[LaunchLines]
