"""What a reader of a run's results must be told. The program goes by a caveat's topic, never by its text."""

from dataclasses import dataclass
from enum import StrEnum


class Topic(StrEnum):
    GENERAL = "general"
    SANITIZER = "sanitizer"  # it limits what a sanitizer's verdict covers
    MIXED_GPUS = "mixed-gpus"  # the variants' times can't be compared


@dataclass(frozen=True)
class Caveat:
    text: str
    topic: Topic = Topic.GENERAL
