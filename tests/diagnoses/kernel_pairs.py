"""The bad and the good kernel of each diagnosis, and their recording. Run this file on a GPU to record them.

kernels/NAME.cuh holds both kernels of the diagnosis in NAME.py. A line that ends in `// bad` or `// good` is
only in that kernel, and `// here` marks the lines that the diagnosis may point at.
"""

import re
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core import ModelConfig
from gpt2_prof.ops import MODEL_OPS

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
RECORDED = HERE / "recorded"
SIDES = ("bad", "good")
MARKS = re.compile(r"// ((?:bad|good|here)(?:, here)?)$")

# Two layers and a small vocabulary keep the recording quick and small. The layers have GPT-2's sizes.
MODEL = ModelConfig(vocab=1270, padded_vocab=1280, layers=2)
SHAPE = "16x256"
STEPS = {
    "speed": ("build", "verify", "timing", "nsys", "ncu"),
    "correctness": ("build", "rules", "verify", "memcheck", "racecheck"),
}
# cuBLAS is barred from every overlay that Milestone 2 requires.
ASSIGNMENT = 'milestone = "M2"\n' + "".join(
    f'[overlays.{side}_broken_rule]\ntitle = "a matmul"\ntechnique = "any"\nrequired = true\n'
    for side in SIDES
)


@dataclass(frozen=True)
class Pair:
    name: str
    family: str  # the folder of its diagnosis, and the run that measures it
    header: str
    overlay: str  # which pairs for different ops share, unless one of them could fail it
    lines: list[tuple[str, list[str]]]  # each with its marks

    def source(self, side):
        kept = (text for text, marks in self.lines if side in marks or set(SIDES).isdisjoint(marks))
        return "\n".join(kept) + "\n"

    @property
    def lines_at_fault(self):
        return {text.partition("//")[0].strip() for text, marks in self.lines if "here" in marks}


def _pairs():
    taken = Counter()
    for path in sorted((HERE / "kernels").glob("*.cuh")):
        text = path.read_text()
        (op,) = (op for op in MODEL_OPS.values() if f"void {op.function}(" in text)
        (module,) = (REPOSITORY / "gpt2_prof/diagnoses").glob(f"*/{path.stem}.py")
        family = module.parent.name
        taken[family, op.name] += 1
        overlay = str(taken[family, op.name]) if family == "speed" else path.stem
        lines = [(line, m[1].split(", ") if (m := MARKS.search(line)) else []) for line in text.splitlines()]
        yield Pair(path.stem, family, op.header, overlay, lines)


PAIRS = {pair.name: pair for pair in _pairs()}


def write_workspace(root, pairs):
    for folder in ("utils", "kernels"):
        shutil.copytree(REPOSITORY / folder, root / folder)
    shutil.copy(REPOSITORY / "gpt2.cuh", root)
    shutil.copy(HERE / "tile.cuh", root / "utils")
    (root / "assignment.toml").write_text(ASSIGNMENT)
    (root / "gpt2prof.toml").write_text('assignment = "assignment.toml"')
    for pair in pairs:
        for side in SIDES:
            (folder := root / f"kernels_{side}_{pair.overlay}").mkdir(exist_ok=True)
            (folder / Path(pair.header).name).write_text(pair.source(side))


def record(family, out):
    """Measure one family's pairs on this machine's GPU, and pack the run into `out`."""
    from gpt2_prof.cli.common import open_workspace
    from gpt2_prof.measure.pipeline import execute
    from gpt2_prof.measure.prepare import RunRequest, prepare_run
    from gpt2_prof.runs.pack import pack_run
    from gpt2_prof.toolchain.gpu import choose_arch
    from gpt2_prof.workloads.weights import random_checkpoint

    pairs = [pair for pair in PAIRS.values() if pair.family == family]
    names = sorted({f"{side}_{pair.overlay}" for pair in pairs for side in SIDES})
    with tempfile.TemporaryDirectory() as root:
        write_workspace(Path(root), pairs)
        opened = open_workspace(Path(root), None, names, None)
        weights, steps = str(random_checkpoint(MODEL)), STEPS[family]
        request = RunRequest(*opened, choose_arch(None), [SHAPE], weights, budget_s=0.3, steps=steps)
        run = prepare_run(request, Path(root, "runs"), print, None, True)
        execute(run, steps, print)
        shutil.rmtree(out, ignore_errors=True)
        pack_run(run, out)


if __name__ == "__main__":
    for name in sys.argv[1:] or STEPS:
        record(name, RECORDED / name)
