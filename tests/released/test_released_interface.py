"""What release 0.1.0 offered must stay. interface.json lists it: add to that file, and never remove."""

import json
import re
import sqlite3
from pathlib import Path

import pytest
import typer

from gpt2_prof.analysis.proposals import CATALOGUE
from gpt2_prof.cli import app
from gpt2_prof.cluster.ledger import Ledger, Receipt
from gpt2_prof.cluster.site import Site, bundled_sites
from gpt2_prof.core.files import bundled
from gpt2_prof.measure.bench.request import BENCH_OPS, GROUP_SIZES
from gpt2_prof.runs.bench_records import MODES, BenchResults
from gpt2_prof.runs.checks import Verification
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.rule_results import Rules
from gpt2_prof.runs.timings import Peers, Rounds
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import Config

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface.json").read_text())
DOCUMENTS = {
    "gpt2prof.toml": Config,
    "[slurm]": Site,
    "assignment.toml": Assignment,
    "manifest.json": Manifest,
    "peers.json": Peers,
    "rules.json": Rules,
    "verify.json": Verification,
    "timing.json": Rounds,
    "jobs.json": Ledger,
    "receipt.json": Receipt,
    "bench.json": BenchResults,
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
        "proposals": list(CATALOGUE),
    }


def declarations(path):
    text = re.sub(r"\s+", " ", (bundled() / path).read_text())
    return re.findall(r"(?:void|const char\*) \w+\([^)]*\)", text)


def missing(released, offered):
    return [item for item in released if item not in offered]


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_and_flags(command):
    assert missing(RELEASED["commands"][command], commands()[command]) == []


@pytest.mark.parametrize("document", RELEASED["fields"])
def test_configuration_keys_and_json_fields(document):
    assert missing(RELEASED["fields"][document], fields(DOCUMENTS[document])) == []


@pytest.mark.parametrize("choice", RELEASED["names"])
def test_names_that_users_type(choice):
    assert missing(RELEASED["names"][choice], names()[choice]) == []


@pytest.mark.parametrize("file", RELEASED["inspect --json"])
def test_the_fields_of_inspect(gpt2prof, file):
    printed = json.loads(gpt2prof("inspect", HERE / file, "--json").stdout)
    nested = [
        f"{key}[].{name}" for key in ("kernels", "ranges") for row in printed.get(key, []) for name in row
    ]
    assert missing(RELEASED["inspect --json"][file], [*printed, *nested]) == []


def test_database_columns_keep_their_places_and_types(gpt2prof, measured_run):
    assert gpt2prof("compare", measured_run).returncode == 0
    database = sqlite3.connect(measured_run / "results.db")
    for table, released in RELEASED["columns"].items():
        columns = database.execute("SELECT name || ' ' || type FROM pragma_table_info(?)", [table])
        assert [column for (column,) in columns][: len(released)] == released


@pytest.mark.parametrize("path", RELEASED["entry points"])
def test_kernel_entry_points(path):
    assert missing(RELEASED["entry points"][path], declarations(path)) == []
