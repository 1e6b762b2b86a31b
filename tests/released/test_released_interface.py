"""What a release offered must stay. Its interface-VERSION.json lists that, and is never edited."""

import json
import re
import sqlite3
from pathlib import Path

import pytest
import typer

from gpt2_prof.cli import app
from gpt2_prof.cluster.ledger import Ledger, Receipt
from gpt2_prof.cluster.site import Site, bundled_sites
from gpt2_prof.core.files import bundled
from gpt2_prof.measure.bench.request import BENCH_OPS, GROUP_SIZES
from gpt2_prof.proposals.idea import catalogue
from gpt2_prof.runs.bench_records import MODES, BenchResults
from gpt2_prof.runs.checks import Verification
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.records import Perplexities, SourceCounters, SourceTexts
from gpt2_prof.runs.rule_results import Rules
from gpt2_prof.runs.sweeps import Sweep
from gpt2_prof.runs.timings import Rounds, Timings
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import Config

HERE = Path(__file__).parent
RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(HERE.glob("interface-*.json"))}
DOCUMENTS = {
    "gpt2prof.toml": Config,
    "[slurm]": Site,
    "assignment.toml": Assignment,
    "manifest.json": Manifest,
    "peers.json": Timings,
    "rules.json": Rules,
    "verify.json": Verification,
    "timing.json": Rounds,
    "jobs.json": Ledger,
    "receipt.json": Receipt,
    "bench.json": BenchResults,
    "window.json": Timings,
    "ops.json": Timings,
    "perplexity.json": Perplexities,
    "lines.json": SourceCounters,
    "sources.json": SourceTexts,
    "sweep.json": Sweep,
}
# What format 3 no longer writes, and converts when it reads an older file.
CONVERTED = {
    "manifest.json": ["variants[].may_use_tma: null", "stacks[].may_use_tma: null"],  # now true or false
    "ops.json": ["timings[].peer_ms: array", "timings[].peer_ms[]: number"],  # now a measurement of its own
}


def commands():
    """Each command's flags, and its arguments by position."""
    group = typer.main.get_command(app)
    return {
        name: [
            word
            for position, parameter in enumerate(sorted(command.params, key=lambda p: p.param_type_name))
            for word in (parameter.opts if parameter.param_type_name == "option" else [f"#{position}"])
        ]
        for name, command in {"": group, **group.commands}.items()
    }


def fields(model):
    """`path: type` for every field at any depth, and `path = value` for each choice that it allows."""
    schema = model.model_json_schema(mode="serialization")

    def walk(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        if path and "type" in node:
            yield f"{path}: {node['type']}"
        yield from (f"{path} = {value}" for value in node.get("enum", []))
        for option in node.get("anyOf", []):
            yield from walk(option, path)
        for name, field in node.get("properties", {}).items():
            yield from walk(field, f"{path}.{name}".lstrip("."))
        for element in (node.get("items"), node.get("additionalProperties")):
            if isinstance(element, dict):
                yield from walk(element, f"{path}[]")

    return list(walk(schema, ""))


def names():
    return {
        "bench --op": list(BENCH_OPS),
        "bench --split-k-mode": list(MODES),
        "bench --group-size": list(GROUP_SIZES),
        "submit --site": list(bundled_sites()),
        "proposals": list(catalogue()),
    }


def declarations(path):
    text = re.sub(r"\s+", " ", (bundled() / path).read_text())
    return re.findall(r"(?:void|const char\*) \w+\([^)]*\)", text)


def missing(released, offered):
    return [item for item in released if item not in offered]


def each_released(part, name):
    """Run a test for each entry of that part of each release's interface."""
    cases = [
        pytest.param(key, items, id=f"{release}-{key}")
        for release, interface in RELEASES.items()
        for key, items in interface.get(part, {}).items()
    ]
    return pytest.mark.parametrize((name, "released"), cases)


@each_released("commands", "command")
def test_commands_and_flags(command, released):
    assert missing(released, commands()[command]) == []


@each_released("fields", "document")
def test_configuration_keys_and_json_fields(document, released):
    assert missing(released, fields(DOCUMENTS[document]) + CONVERTED.get(document, [])) == []


@each_released("names", "choice")
def test_names_that_users_type(choice, released):
    assert missing(released, names()[choice]) == []


@each_released("inspect --json", "file")
def test_the_fields_of_inspect(gpt2prof, file, released):
    printed = json.loads(gpt2prof("inspect", HERE / file, "--json").stdout)
    nested = [
        f"{key}[].{name}" for key in ("kernels", "ranges") for row in printed.get(key, []) for name in row
    ]
    assert missing(released, [*printed, *nested]) == []


@pytest.mark.parametrize("release", RELEASES)
def test_database_columns_keep_their_places_and_types(gpt2prof, measured_run, release):
    assert gpt2prof("compare", measured_run).returncode == 0
    database = sqlite3.connect(measured_run / "results.db")
    for table, released in RELEASES[release]["columns"].items():
        columns = database.execute("SELECT name || ' ' || type FROM pragma_table_info(?)", [table])
        assert [column for (column,) in columns][: len(released)] == released


@each_released("entry points", "path")
def test_kernel_entry_points(path, released):
    assert missing(released, declarations(path)) == []
