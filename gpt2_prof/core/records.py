"""The JSON files that the tool writes and reads back, as pydantic models."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, PlainSerializer, PlainValidator, ValidationError

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.files import decode, write_atomically
from gpt2_prof.core.shapes import Shape, Size, parse_size

Record = TypeVar("Record", bound=BaseModel)
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]  # from a record's old fields to today's


def _parsed_by(parse: Callable[[str], Size]) -> PlainValidator:
    def validate(value: object) -> Size:
        try:
            return parse(str(value))
        except InputError as error:
            raise ValueError(f"{str(value)[:40]!r} is not a possible shape") from error

    return PlainValidator(validate)


# Fields that are text in a file, such as "4x64", and typed in the program.
StoredShape = Annotated[Shape, _parsed_by(partial(Shape.parse, with_new=True)), PlainSerializer(str, str)]
StoredSize = Annotated[Size, _parsed_by(parse_size), PlainSerializer(str, str)]


def write_record(path: Path, record: BaseModel) -> None:
    write_atomically(path, record.model_dump_json(indent=1) + "\n")


def read_record(
    path: Path, kind: type[Record], remedy: str = "copy the run again", upgrade: Upgrade | None = None
) -> Record:
    text = decode(path.read_bytes())
    try:
        return kind.model_validate(upgrade(json.loads(text))) if upgrade else kind.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"{path} is damaged ({error.errors()[0]['msg']}); {remedy}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}); {remedy}") from error
    except (LookupError, TypeError, AttributeError) as error:  # an upgrade sees the fields before pydantic
        raise InputError(f"{path} is damaged (a field is missing or of the wrong type); {remedy}") from error
