"""The text of the job scripts."""

import re
import secrets
import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2

from gpt2_prof.cluster.limits import TimeLimit
from gpt2_prof.cluster.site import Site
from gpt2_prof.cluster.stages import WITH_COUNTERS, Stage
from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.core.processes import CHECKOUT, python_module

PURPOSES = {
    "correctness": "verify each variant, then run compute-sanitizer on it.",
    "profiling": "time the variants that run, then profile them with nsys and ncu.",
    "op": "verify, sanitize and time the ops that were named.",
    "op-counters": "verify, sanitize and time the ops that were named, then profile them with ncu.",
    "sweep": "verify and time each configuration, then time the leaders again.",
    "repairs": "build, time and check each mechanical repair on a copy of the sources.",
}


def new_job_name(stage: Stage) -> str:
    """Return a unique name, by which a job is found without its id and told from others of that id."""
    return f"gpt2prof-{stage}-{secrets.token_hex(4)}"


def output_name(stage: Stage, job_id: str) -> str:
    return f"{stage}-{job_id}.out"


def check_folder(folder: Path) -> None:
    if "\\" in str(folder) or not str(folder).isprintable():
        raise InputError(
            f"Slurm can't write to {str(folder)!r}, which has a backslash or a control character; rename it"
        )


def _output_pattern(folder: Path, stage: Stage) -> str:
    """Return --output's value. It is absolute, since Slurm also expands a % in the working folder."""
    check_folder(folder)
    escaped = str(folder).replace("%", "%%").replace('"', '\\"')
    return f'"{escaped}/{output_name(stage, "%j")}"'


def _quote(value: str | Path) -> str:
    # Quoting keeps a line break from the shell, but not from sbatch, which looks for directives line by line.
    if not str(value).isprintable():
        raise InputError(f"{str(value)!r} has a character that can't stand in a job script; rename it")
    return shlex.quote(str(value))


def _render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled() / "slurm"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quote"] = _quote
    return environment.get_template(template).render(values)


def _directive(option: str) -> str:
    name, _, value = option.partition("=")
    return f'{name}="{value}"' if re.search(r"[^\w.:/@%-]", value) else option


def _directives(site: Site, stage: Stage, name: str, logs: Path, time: str) -> list[str]:
    constraint = (site.profiling_constraint if stage in WITH_COUNTERS else "") or site.constraint
    named = {
        "job-name": name,
        "output": _output_pattern(logs, stage),
        "account": site.account,
        "partition": site.partition,
        "time": time,
        "mem": site.memory,
        "nodes": "1",
        "ntasks": "1",
        "cpus-per-task": str(site.cpus),
    }
    return [
        *(f"--{option}={value}" for option, value in named.items() if value),
        *map(_directive, site.gpu_options),
        *([f'--constraint="{constraint}"'] if constraint else []),
        *(["--kill-on-invalid-dep=yes"] if stage == "profiling" else []),
        *map(_directive, site.options),
    ]


def job_script(
    site: Site,
    stage: Stage,
    name: str,
    run: Path,
    home: Path,
    logs: Path,
    limit: TimeLimit,
    prepare: Sequence[str] = (),
    instead: Sequence[str] = (),
) -> str:
    """Return the script of a job that starts in `home` and prints into `logs`.

    With `prepare`, it first makes the run from those arguments.
    With `instead`, it gives gpt2prof those arguments, and has no run made for it.
    """
    return _render(
        "job.sbatch.j2",
        stage=stage,
        purpose=PURPOSES[stage],
        limit=limit,
        directives=_directives(site, stage, name, logs, limit.time),
        home=home,
        modules=site.modules,
        setup=site.setup,
        checkout=CHECKOUT,
        gpt2prof=python_module("gpt2_prof"),
        run=run,
        prepare=prepare,
        instead=instead,
    )


def module_lines(site: Site) -> str:
    return _render("modules.sh.j2", modules=site.modules)
