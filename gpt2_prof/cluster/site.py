"""A cluster's settings: its profile in slurm/sites/, then [slurm] in gpt2prof.toml, then flags."""

import os
import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workspace.config import first_problem, read_toml
from gpt2_prof.workspace.project import Project

DEFAULT_SITE = "delta-a40"
MAX_VALUE_LENGTH = 1000

# These values stand in #SBATCH lines, where a space or a line break would start another directive.
FEATURES = r"(?:[\w.,&|*:()\[\]-]+)?"
OPTION = r"--[a-z][a-z0-9-]*(?:=[ !#-\[\]-~]+)?"  # the value is printable ASCII, less " and \
FORMS = {
    "account": (r"(?:\w[\w.@-]*)?", "abcd-delta-gpu"),
    "partition": (r"(?:\w[\w.,-]*)?", "gpuA40x4"),
    "time": (r"(?:(?:\d+-)?\d+(?::\d+){0,2}|(?i:unlimited|infinite))?", "00:30:00"),
    "memory": (r"(?:\d+(?:[KMGTkmgt][Bb]?)?)?", "32G"),
    "constraint": (FEATURES, "projects"),
    "profiling_constraint": (FEATURES, "projects,perf,nvperf"),
    "modules": (r"\w[\w./+@-]*", "pytorch-conda/2.12"),
    "gpu_options": (OPTION, "--gres=gpu:1"),
    "options": (OPTION, "--mail-type=END"),
}
# Options that would replace the script, multiply it, or hide the job or its output from `status`.
RESERVED_OPTIONS = (
    *("array", "chdir", "clusters", "constraint", "dependency", "error", "job-name", "kill-on-invalid-dep"),
    *("nodes", "ntasks", "output", "quiet", "test-only", "wait", "wrap"),
)


class Site(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    arch: str
    requires_account: bool = False
    account: str = ""
    partition: str = ""
    time: str = ""  # of each job; if empty, it is worked out from the job's work
    memory: str = "32G"
    cpus: int = Field(default=4, ge=1, le=1024)
    gpu_options: list[str] = ["--gres=gpu:1"]
    constraint: str = ""
    profiling_constraint: str = ""
    modules: list[str] = []
    setup: list[str] = []  # shell, run after the modules are loaded
    options: list[str] = []


def bundled_sites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundled() / "slurm" / "sites").glob("*.toml"))}


def load_site(project: Project, flags: Mapping[str, Any]) -> Site:
    """Load and check a site. `flags` has the keys of [slurm], with None for those not given."""
    chosen = project.config.slurm | {key: value for key, value in flags.items() if value is not None}
    name = str(chosen.pop("site", DEFAULT_SITE))
    own_file = Path(name) if flags.get("site") else project.path(name)
    profile = bundled_sites().get(name, own_file)
    if not profile.is_file():
        raise InputError(
            f"there is no site {name!r}; choose from {', '.join(bundled_sites())}, or name a TOML file"
        )
    try:
        from_environment = {"account": os.environ.get("SBATCH_ACCOUNT", "")}
        site = Site.model_validate(from_environment | read_toml(profile) | chosen)
    except ValidationError as error:
        raise InputError(
            f"Slurm settings: {first_problem(error)}; docs/reference/configuration.md lists the [slurm] keys"
        ) from error
    choose_arch(site.arch or "none")
    for option in site.options:  # these come last in a script, so sbatch takes this one
        if option.startswith("--time="):
            site.time = option.removeprefix("--time=")
    _check_forms(site)
    if "arch" not in chosen and "partition" in chosen:
        _check_partition_has_our_gpu(site)
    if site.requires_account and not site.account:
        raise InputError(
            "this site needs an account; give --account, or set account under [slurm] in gpt2prof.toml "
            "(on Delta, `accounts` lists yours: take the one that ends in -delta-gpu)"
        )
    return site


def _check_forms(site: Site) -> None:
    for key, (form, example) in FORMS.items():
        setting = getattr(site, key)
        for value in [setting] if isinstance(setting, str) else setting:
            if len(value) > MAX_VALUE_LENGTH or not re.fullmatch(form, value, re.ASCII):
                raise InputError(f"{value[:80]!r} can't be used for Slurm's `{key}`; write it like {example}")
    for option in (*site.gpu_options, *site.options):
        name = option.partition("=")[0].removeprefix("--")
        # sbatch also takes any unambiguous start of an option's name.
        if reserved := [full for full in RESERVED_OPTIONS if full.startswith(name)]:
            remedy = "set constraint and profiling_constraint" if "constraint" in reserved else "leave it out"
            raise InputError(
                f"{option} would override sbatch's --{reserved[0]}, which gpt2prof decides; {remedy}"
            )


def _check_partition_has_our_gpu(site: Site) -> None:
    """Refuse a partition with another GPU, which would otherwise show only after the queue."""
    for name, path in bundled_sites().items():
        other = Site.model_validate(read_toml(path))
        family = other.partition.rstrip(string.digits)  # gpuA100x4 and gpuA100x8 have the same GPU
        if family and site.partition.startswith(family) and other.arch != site.arch:
            raise InputError(
                f"{site.partition} needs a build for {other.arch}, not {site.arch}; add --site {name}"
            )
