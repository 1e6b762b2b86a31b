"""The JSON files that the tool writes and reads back, as pydantic models."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.files import decode, write_atomically

Record = TypeVar("Record", bound=BaseModel)


def write_record(path: Path, record: BaseModel) -> None:
    write_atomically(path, record.model_dump_json(indent=1) + "\n")


def read_record(path: Path, kind: type[Record], remedy: str = "copy the run again") -> Record:
    try:
        return kind.model_validate_json(decode(path.read_bytes()))
    except ValidationError as error:
        raise InputError(f"{path} is damaged ({error.errors()[0]['msg']}); {remedy}") from error
