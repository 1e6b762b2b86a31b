"""When ncu's counters are kept from an earlier run. A script plays ncu."""

import shutil

import pytest
from stand_in import GPU
from test_ncu_versions import RAW_PAGE
from test_pipeline import execute, run, use_script, verified  # noqa: F401

from gpt2_prof.core import Shape
from gpt2_prof.core.library import Action
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.timing.timer import Effort, take_turns
from gpt2_prof.runs.folder import RunFolder

NCU = f"""[ "$1" = -i ] && exec cat "$2"
echo -n '{RAW_PAGE}' > ncu.ncu-rep
while [ "$1" != ncu.ncu-rep ]; do shift; done
"${{@:2}}"
"""


def edit_library(later, _):
    with later.library("req_0").open("ab") as library:
        library.write(b"\0")


CHANGES = {
    "nothing": (lambda *_: None, ["baseline", "req_0"]),
    "one library": (edit_library, ["baseline"]),
    "the shape": (lambda _, manifest: setattr(manifest.settings, "shapes", [Shape(1, 8)]), []),
    "--fresh": (lambda _, manifest: setattr(manifest, "fresh", True), []),
    "the GPU": (lambda *_: None, []),
    "a switch": (lambda *_: None, []),
}


@pytest.mark.parametrize("change", CHANGES)
def test_counters_are_kept_only_if_nothing_that_they_depend_on_has_changed(run, monkeypatch, change):  # noqa: F811
    use_script(run, "ncu", NCU)
    later = RunFolder(shutil.copytree(run.path, run.path.with_name("later")))
    execute(run, ["verify", "ncu"], verify=verified)
    for name in ("baseline", "req_0"):  # the script has no source page
        run.record(name, "lines").write_text('{"launches": []}')
    make, kept = CHANGES[change]
    make(later, manifest := later.load())
    later.save(manifest)
    if change == "the GPU":
        monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU.model_copy(update={"name": "another"}))
    if change == "a switch":
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    variants = execute(later, ["verify", "ncu"], verify=verified).variants
    assert [variant.name for variant in variants if variant.counters_from] == kept
    assert [variant.name for variant in variants if not later.output(variant.name, "ncu").exists()] == kept
    assert [later.ncu_export(variant.name).read_text() for variant in variants] == [RAW_PAGE] * 2


@pytest.mark.parametrize(
    ("times", "count"),
    [([40] * 60, 5), ([400] * 60, 3), ([40, 44] * 30, 15), ([4, 5] * 30, 60), ([1] * 60, 60)],
)
def test_timing_stops_early_only_once_enough_samples_agree(times, count):
    clock, effort = iter(times), Effort(100, until_steady=True)
    assert len(take_turns([Action(print)], lambda _: next(clock), effort)[0]) == count
