"""The stacks that a run of the last milestone chooses, builds and measures."""

import os
import shutil
import signal
from dataclasses import replace

import pytest
from analysis.made_up_runs import LARGE, PLAIN, SITES, Kernel, made_up
from stand_in import GPU
from team_workspaces import REPOSITORY, course, open_workspace

from gpt2_prof.core import Variant
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.measure import pipeline, prepare
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.measure.stacks.choice import StackPlanner
from gpt2_prof.measure.stacks.kept_workspace import KeptWorkspace, StackRecipe, keep_workspace
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, PROFILE_STEPS, Step
from gpt2_prof.runs.pack import pack_run
from gpt2_prof.runs.timings import Measurement, Rounds
from gpt2_prof.workspace.composition import Layer

FAST, FAIR, SLOW = (Kernel(name, over_floor=n) for name, n in (("fast", 1.2), ("fair", 3), ("slow", 12)))
PRODUCTS = [*SITES, "qk", "pv"]
FILES = ("matmul", "attention", "softmax", "layernorm", "gelu")


def flash(over_floor):
    return PLAIN.having(["layout", "softmax", "pv"], None).having(["qk"], Kernel("flash", over_floor))


# Each overlay's kernels, and the headers in its folder. A star marks a copy of the baseline's.
OVERLAYS = {
    "library": (PLAIN.having(PRODUCTS, FAIR), "matmul attention"),
    "tiled": (PLAIN.having(SITES, SLOW), "matmul"),
    "pipelined": (PLAIN.having(SITES, FAST), "matmul"),
    "reduced": (PLAIN.having(["softmax", "layernorm"], FAST), "softmax layernorm"),
    "careless": (PLAIN.having(["softmax", "layernorm"], FAST), "softmax layernorm matmul*"),
    "stale": (PLAIN.having(["softmax", "layernorm"], FAST), "softmax layernorm matmul attention"),
    "flash": (flash(1), "attention"),
    "slow_flash": (flash(14), "attention"),
    "idle": (PLAIN, "gelu"),
    "gelu": (PLAIN.having(["gelu"], Kernel("quick", over_floor=0.3)), "gelu"),
    "cache": (PLAIN, "attention"),
    "careless_cache": (PLAIN, "attention matmul*"),
}
PURPOSES = {"library": ["matmul", "qk", "pv"], "stale": ["softmax", "layernorm"]}


def planner(names, racy=(), without=(), baseline=PLAIN):
    race = {"racecheck": Step(state="failed")}
    variants = {name: replace(OVERLAYS[name][0], states=race if name in racy else {}) for name in names}
    results = made_up({"baseline": baseline, **variants}, [LARGE], without)
    base = results.manifest.record("baseline").files = {f"kernels/{stem}.cuh": stem for stem in FILES}
    layers = {}
    for name in names:
        hashes = {
            f"kernels/{stem.rstrip('*')}.cuh": stem[:-1] if "*" in stem else name + stem
            for stem in OVERLAYS[name][1].split()
        }
        record = results.manifest.record(name)
        record.files = base | hashes
        record.changed = [file for file in base if record.files[file] != base[file]]
        layers[name] = Layer(name, hashes, record.changed, PURPOSES.get(name, []))
    return StackPlanner(results, LARGE, layers)


def path(names, **how):
    return ["+".join(stack) for stack in planner(names.split(), **how).path(names.split())]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("tiled library idle", ["library"]),
        ("idle cache", []),
        ("tiled library reduced idle", ["library", "library+reduced"]),
        ("library flash reduced", ["library", "library+reduced", "library+reduced+flash"]),
        ("library slow_flash reduced", ["library", "library+reduced"]),
        ("library pipelined", ["library", "library+pipelined"]),
        ("library careless", ["library", "careless+library"]),
    ],
)
def test_each_step_adds_the_overlay_that_saves_the_most(names, expected):
    assert path(names) == expected


def test_an_overlay_gives_only_the_ops_that_it_is_for():
    chooser = planner(["library", "stale"])
    for order in (("library", "stale"), ("stale", "library")):
        files = chooser.hashes(order)
        assert [files[f"kernels/{stem}.cuh"] for stem in ("matmul", "attention", "softmax")] == [
            "librarymatmul",
            "libraryattention",
            "stalesoftmax",
        ]


def test_a_faster_softmax_is_a_gain_even_if_the_baseline_has_no_softmax():
    chooser = planner(["library", "stale"], baseline=flash(14))
    softmax = [chooser.results.profiles[name, LARGE].parts["softmax"].ms for name in ("library", "stale")]
    gain = chooser.estimate(("library",)) - chooser.estimate(("library", "stale"))
    assert gain > softmax[0] - softmax[1] > 0


def test_the_third_stack_takes_all_that_is_left():
    found = path("library pipelined flash reduced gelu")
    assert [name.count("+") for name in found] == [0, 1, 2, 4]


def test_a_faulty_overlay_is_never_stacked():
    assert path("library flash reduced", racy=["flash"]) == ["library", "library+reduced"]


def test_without_traces_only_overlays_that_share_no_file_are_stacked():
    found = path("library pipelined flash reduced", without=["launches", "counters"])
    assert found == ["library", "library+reduced"]


def test_the_cache_goes_on_top_unless_its_copies_would_undo_the_rest():
    chooser = planner(["library", "pipelined", "flash", "cache", "careless_cache"])
    assert chooser.with_cache(("library", "flash"), "cache") == ("library", "flash", "cache")
    assert chooser.with_cache(("pipelined",), "careless_cache") == ("careless_cache", "pipelined")
    assert chooser.with_cache(("flash",), "cache") is None  # nothing of the other would be left


def test_a_kept_stack_is_what_its_name_gave_before_the_team_edited_anything(tmp_path):
    root = course(tmp_path)
    _, workspace = open_workspace(root, "milestone1")
    run, stack = RunFolder.create(tmp_path / "runs"), Variant.named("op_17+req_0+op_9")
    fields = {"steps": [], "all_generate": False, "nvcc": "nvcc", "include": [], "flags": []}
    recipe = StackRecipe(root=root, baseline=workspace.baseline, overlays=stack.overlays, **fields)
    keep_workspace(run, recipe, [workspace.sources(Variant.named(n)) for n in ("baseline", *stack.overlays)])
    typed = workspace.sources(stack)
    for header in (root / "kernels_req_0" / "matmul.cuh", root / "utils" / "cuda_utils.cuh"):
        header.write_text("#error edited")
    shutil.rmtree(root / "kernels_op_9")
    assert KeptWorkspace.of(run, recipe).sources(stack) == typed


RECORDED = RunFolder.example("first_attempt")


def replay(task):
    """Each step as it was recorded for the same kernels. A stack is as fast as the recorded one."""
    name = task.variant.name
    like = "req_2+req_3" if "+" in name else name if RECORDED.results(name).is_dir() else "baseline"
    task.run.results(name).mkdir(parents=True, exist_ok=True)
    for file in RECORDED.results(like).glob(f"{task.step}.*"):
        if task.step != "racecheck":
            shutil.copy(file, task.run.results(name))
    if task.step == "timing" and task.variant.generation:
        timing = read_record(task.run.record(name, "timing"), Rounds)
        timing.rounds.append(Measurement(workload="generate", phase="sequence", shape="4x64+32", ms=[100]))
        write_record(task.run.record(name, "timing"), timing)
    return Step(state="skipped" if task.step == "racecheck" else "passed")


RUNNERS = dict.fromkeys((*CORRECTNESS_STEPS, *PROFILE_STEPS), replay)


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    """The first attempt's kernels, really built, after the correctness job."""
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
    monkeypatch.setattr(prepare, "build_standalone", lambda *_: None)

    def start(edit=lambda root: None):
        root = shutil.copytree(REPOSITORY / "examples" / "first_attempt", tmp_path / "team")
        edit(root)
        project, workspace = open_workspace(root)
        variants = workspace.resolve(["baseline", "req_2", "req_3", "req_6"])
        request = RunRequest(project.at_milestone(3), workspace, variants, "sm_86", weights="random")
        run = prepare_run(request, tmp_path / "runs", lambda _: None)
        pipeline.execute(run, CORRECTNESS_STEPS, lambda _: None, RUNNERS)
        return run, workspace

    return start


@pytest.mark.nvcc
@pytest.mark.slow
def test_the_profiling_job_builds_and_measures_the_path_and_resumes_it(prepared, tmp_path):
    run, workspace = prepared()
    typed = [workspace.sources(Variant.named(name)).digest for name in ("req_2+req_3", "req_2+req_3+req_6")]
    (workspace.root / "kernels_req_3" / "softmax.cuh").write_text("#error edited after submitting")

    def interrupted(task):
        os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit):
        pipeline.execute(run, PROFILE_STEPS, lambda _: None, RUNNERS | {"memcheck": interrupted})
    manifest = pipeline.execute(run, PROFILE_STEPS, lambda _: None, RUNNERS)

    best, cached = manifest.variants[4:]
    assert [best.source_hash, cached.source_hash] == typed and not manifest.unfinished
    assert (best.against, cached.against) == ("req_2", best.name)
    assert (best.generation, cached.generation) == ("recompute", "globals")
    assert (best.state("ncu"), cached.state("ncu")) == ("passed", "skipped")
    for stack in (best, cached):
        assert stack.automatic and run.library(stack.name).is_file()
        assert {stack.state(step) for step in ("verify", "memcheck", "timing", "nsys")} == {"passed"}
    assert cached.origins["kernels/attention.cuh"] == "kernels_req_6/attention.cuh"
    assert not (pack_run(run, tmp_path / "packed").path / "build").exists()


@pytest.mark.nvcc
@pytest.mark.slow
def test_overlays_that_do_not_compile_together_cost_only_their_stack(prepared):
    def clash(root):
        for header in (root / "kernels_req_2" / "matmul.cuh", root / "kernels_req_3" / "layernorm.cuh"):
            header.write_text(header.read_text() + "\n__global__ void scratch_kernel() {}\n")

    manifest = pipeline.execute(prepared(clash)[0], PROFILE_STEPS, lambda _: None, RUNNERS)
    assert [variant.name for variant in manifest.variants if variant.automatic] == ["req_2+req_6"]
    (refused,) = manifest.refused_stacks
    assert refused.name == "req_2+req_3" and "scratch_kernel" in refused.error


@pytest.mark.nvcc
@pytest.mark.slow
def test_the_path_leaves_out_files_that_overlays_only_carry(prepared):
    def carry(root):
        plain = (root / "kernels" / "matmul.cuh").read_text()
        for folder in ("kernels_req_3", "kernels_req_6"):
            (root / folder / "matmul.cuh").write_text(f"{plain}\nconst int unused = 0;\n")

    manifest = pipeline.execute(prepared(carry)[0], PROFILE_STEPS, lambda _: None, RUNNERS)
    last = manifest.variants[-1]
    assert set(last.variant.overlays) == {"req_2", "req_3", "req_6"} and not manifest.refused_stacks
    assert last.origins["kernels/matmul.cuh"] == "kernels_req_2/matmul.cuh"
    assert sorted(last.stack.left_out) == ["kernels_req_3/matmul.cuh", "kernels_req_6/matmul.cuh"]


@pytest.mark.nvcc
@pytest.mark.slow
def test_a_node_without_nvcc_measures_the_rest_and_leaves_the_stacks_for_later(prepared):
    run, _ = prepared()
    recipe, manifest = read_record(run.stack_recipe, StackRecipe), run.load()
    write_record(run.stack_recipe, recipe.model_copy(update={"nvcc": run.path / "absent"}))
    manifest.settings.tool_paths["nvcc"] = "/absent"
    run.save(manifest)
    manifest = pipeline.execute(run, PROFILE_STEPS, lambda _: None, RUNNERS)
    assert manifest.stacking.state == "unavailable" and "nvcc" in manifest.stacking.detail
    assert [variant.state("ncu") for variant in manifest.variants] == ["passed"] * 4
