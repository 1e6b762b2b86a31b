"""When ncu's counters are kept from an earlier run, and how its steps overlap. A script plays ncu."""

import shutil
import threading

import pytest
from stand_in import GPU
from test_ncu_versions import RAW_PAGE
from test_pipeline import execute, run, use_script, verified  # noqa: F401

from gpt2_prof.core import Shape
from gpt2_prof.core.library import Action
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.timing.timer import Effort, take_turns
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Step

NCU = f"""[ "$1" = -i ] && exec cat "$2"
echo -n '{RAW_PAGE}' > ncu.ncu-rep
while [ "$1" != SourceCounters ]; do shift; done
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


def test_the_next_variant_is_profiled_once_the_last_has_left_the_gpu_and_no_sooner(run):  # noqa: F811
    events, second_began = [], threading.Event()

    def ncu(task):
        events.append(f"{task.variant.name} on the GPU")
        if task.variant.name == "req_0":
            second_began.set()
        else:
            assert not second_began.wait(0.3)
            events.append("baseline exports")
            task.leave_gpu()
            assert second_began.wait(60)
        return Step(state="passed")

    execute(run, ["verify", "ncu"], verify=verified, ncu=ncu)
    assert events == ["baseline on the GPU", "baseline exports", "req_0 on the GPU"]


@pytest.mark.parametrize(("times", "count"), [([40] * 60, 12), ([40, 44] * 30, 60), ([1] * 60, 60)])
def test_timing_stops_early_only_once_enough_samples_agree(times, count):
    clock, effort = iter(times), Effort(100, until_steady=True)
    assert len(take_turns([Action(print)], lambda _: next(clock), effort)[0]) == count
