"""gpt2prof.toml: what a team would otherwise retype. Flags win over it."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gpt2_prof.core import InputError
from gpt2_prof.core.files import decode, read_limited, typed_path

CONFIG_NAME = "gpt2prof.toml"
MAX_CONFIG_BYTES = 1 << 20
FINAL = 3  # the last milestone


class ConfigTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class BuildConfig(ConfigTable):
    include: list[str] = []  # more header folders, such as CUTLASS's; relative to the file
    flags: list[str] = []  # more nvcc flags


class ToolPaths(ConfigTable):
    nvcc: str | None = None
    nsys: str | None = None
    ncu: str | None = None
    compute_sanitizer: str | None = None

    def chosen(self) -> dict[str, str]:
        """The paths that are set, by the tool's own name."""
        return {key.replace("_", "-"): path for key, path in self.model_dump().items() if path}


class OverlayConfig(ConfigTable):
    """What a team says of one of its folders. It wins over the assignment's entry of that name."""

    technique: str | None = None
    title: str | None = None
    against: str | None = None  # the variant that it is measured against
    changes_output: bool | None = None  # on purpose, so that perplexity judges it in place of the logits


class Config(ConfigTable):
    team: str | None = None
    milestone: int = Field(default=2, ge=2, le=FINAL)
    baseline: str | None = None
    variants: list[str] = []
    shapes: list[str] = Field(default=["4x64", "4x1024"], min_length=1)
    weights: str = "openai-community/gpt2"
    runs: str = "gpt2prof-runs"
    assignment: str | None = None  # a file in place of the bundled assignment.toml
    overlays: dict[str, OverlayConfig] = {}
    build: BuildConfig = BuildConfig()
    tools: ToolPaths = ToolPaths()
    slurm: dict[str, Any] = {}  # checked by the cluster package, against the site's profile


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    return f"unknown key `{key}`" if problem["type"] == "extra_forbidden" else f"`{key}`: {problem['msg']}"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = read_limited(path, MAX_CONFIG_BYTES, "is over 1 MB; a settings file holds a few lines")
        return tomllib.loads(decode(data, "strict"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} can't be read as TOML ({error}); correct it") from error


def load_config(path: Path) -> Config:
    if not path.exists():
        return Config()
    try:
        config = Config.model_validate(read_toml(path))
    except ValidationError as error:
        raise InputError(
            f"{path}: {first_problem(error)}; docs/reference/configuration.md lists the keys"
        ) from error
    # These are used from other folders, and by jobs.
    absolute = {key: str(path.parent / typed_path(tool)) for key, tool in config.tools if tool}
    return config.model_copy(update={"tools": ToolPaths(**absolute)}) if absolute else config
