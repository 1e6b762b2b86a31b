"""A made-up run of the last milestone: every folder, a path of stacks, and generation."""

from dataclasses import replace

from analysis.made_up_runs import LIBRARY, PLAIN, REDUCED, SITES, TENSOR, TILED, Kernel, made_up

from gpt2_prof.core import Timing
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.manifest import Step
from gpt2_prof.workloads.generate import COURSE_GENERATION, GENERATE, PHASES, SEQUENCE, Method, plan

HEADERS = ("matmul", "attention", "softmax", "layernorm", "gelu", "residual", "encoder")
FLASH = dict.fromkeys(["layout", "softmax", "pv"]) | {"qk": Kernel("flash", over_floor=1.5, tensor=60)}


def own_kernels(variant):
    return {part: kernel for part, kernel in variant.kernels.items() if PLAIN.kernels.get(part) != kernel}


def matmuls(name, over_floor):
    return dict.fromkeys(SITES, Kernel(name, over_floor=over_floor, occupancy=25))


# Each folder's files, and the kernels in them.
FOLDERS = {
    "req_0": ("matmul attention", own_kernels(TILED) | matmuls("tiled", 5)),
    "req_1": ("matmul attention", own_kernels(TENSOR) | matmuls("mma", 1.2)),
    "req_2": ("matmul attention", own_kernels(LIBRARY)),
    "req_3": ("softmax layernorm", own_kernels(REDUCED)),
    "req_4": ("attention", FLASH),
    "req_5": ("local_attention", {}),
    "req_6": ("attention", {}),
    "op_8": ("layernorm", {}),
    "op_9": ("matmul", {}),
    "op_11": ("matmul", matmuls("swizzled", 2.6)),
    "op_12": ("matmul", matmuls("padded", 2.5)),
    "op_13": ("gpt2", {}),
    "op_17": ("matmul", matmuls("pipelined", 2.2)),
    "op_18": ("matmul", matmuls("ordered", 2.5)),
}
AGAINST = {"op_11": "req_0", "op_12": "req_0", "op_17": "op_12", "op_18": "op_12"}
BEST, CACHED = "req_2+req_3+req_4", "req_2+req_3+req_4+req_6"
STACKS = ("req_2+req_3", BEST, CACHED)
SEQUENCE_MS = {"baseline": 6400, "req_6": 640, BEST: 128, CACHED: 64}


def _file(name):
    return "gpt2.cuh" if name == "gpt2" else f"kernels/{name}.cuh"


def _variant(name):
    kernels = dict(PLAIN.kernels)
    for overlay in name.split("+") if name != "baseline" else ():
        files, own = FOLDERS[overlay]
        if "attention" in files.split():  # it replaces whatever attention came before
            kept = {part: kernel for part, kernel in kernels.items() if kernel and part not in ("qk", "pv")}
            reduced = REDUCED if "req_3" in name else PLAIN
            kernels = kept | {part: reduced.kernels[part] for part in ("qk", "pv", "softmax")}
        kernels |= own
    return replace(PLAIN, kernels=kernels, against=AGAINST.get(name, "baseline"))


def _generating(results, sequence_ms):
    results.manifest.settings.workloads = {GENERATE: [COURSE_GENERATION]}
    timings = {phase.name: {} for phase in PHASES}
    for name, ms in sequence_ms.items():
        cached = "req_6" in name
        results.manifest.record(name).generation = Method.GLOBALS if cached else Method.RECOMPUTE
        results.checks[name].append(
            Check(op=GENERATE, site=GENERATE, shape="4x64+32", passed=True, max_error=3e-6, rmse=1e-6)
        )
        for phase, shape in plan([COURSE_GENERATION], results.manifest.settings.model):
            own = ms if phase == SEQUENCE else ms / 32 * (1 if cached else shape.length / 80)
            timings[phase][name, shape] = Timing(own, 0.002, 3, 9)
    return replace(
        results, generation={p: replace(results, timings=t, profiles={}) for p, t in timings.items()}
    )


def final_run(overlays=FOLDERS, stacks=STACKS, automatic=True, racy=()):
    names = ["baseline", *overlays, *stacks]
    race = {"racecheck": Step(state="failed")}
    results = made_up({name: replace(_variant(name), states=race if name in racy else {}) for name in names})
    base = {_file(name): "plain" for name in (*HEADERS, "gpt2")}
    for record in results.manifest.variants:
        own = {_file(file): one for one in record.variant.overlays for file in FOLDERS[one][0].split()}
        record.files, record.changed = base | own, list(own)
        record.origins = {file: f"kernels_{one}/{file.rpartition('/')[2]}" for file, one in own.items()}
        record.automatic = automatic and record.name in stacks
        results.checks[record.name].extend(
            Check(op=op, site=op, shape=shape, passed=True, max_error=2e-6, rmse=1e-7)
            for op in ("matmul", "attention", "layernorm", "forward")
            for shape in ("4x64", "4x1024")
        )
    results.manifest.settings.milestone, results.manifest.command = 3, "gpt2prof run --milestone 3"
    generating = {name: ms for name, ms in SEQUENCE_MS.items() if name in names}
    return _generating(results, generating) if "req_6" in names else results
