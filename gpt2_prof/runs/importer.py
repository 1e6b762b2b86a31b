"""An ordinary run folder from exports that a team made by hand.

Files are written anew from what was read, never copied, so no recorded environment gets in.
"""

import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gpt2_prof import __version__
from gpt2_prof.core import BASELINE, Caveat, InputError, Shape, Topic
from gpt2_prof.core.files import write_atomically
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.metrics import GRID_SIZE
from gpt2_prof.exports.files import Contents, ToolFinder, open_file
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import Launch, NcuExport
from gpt2_prof.exports.nsys_copy import copy_events
from gpt2_prof.exports.nsys_stats import NsysStats
from gpt2_prof.exports.sanitizer import judge
from gpt2_prof.exports.text import printable
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.import_notes import inference_notes
from gpt2_prof.runs.lookup import variant_name
from gpt2_prof.runs.manifest import SANITIZERS, STEPS, Manifest, Settings, State, Step, VariantRecord

VARIANT = re.compile(r"\w[\w.-]{0,39}(\+\w[\w.-]{0,39}){0,4}", re.ASCII)
# Windows keeps these names for devices, and drops a dot at the end of a name.
NOT_ON_WINDOWS = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?|.*\.", re.IGNORECASE)
STATES: dict[str, State] = {"clean": "passed", "failed": "failed", "incomplete": "unavailable"}
UNVERIFIED = (
    "Imported from exports made by hand: correctness was not verified, "
    "and no pass was timed without a profiler."
)
SAME_LAUNCHES = "ncu files with the same kernels in the same order count as the same launches."


def parse_labels(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """Return each variant's files, the baseline first, from arguments such as `req_0=b.csv`."""
    files: dict[str, dict[Path, Path]] = {}
    for argument in arguments:
        label, _, name = argument.partition("=")
        variant = variant_name(label)
        if not name or not VARIANT.fullmatch(variant):
            raise InputError(
                f"{argument!r} is not VARIANT=FILE; label each file, as in baseline=profile.sqlite"
            )
        if sys.platform == "win32" and NOT_ON_WINDOWS.fullmatch(variant):
            raise InputError(f"Windows allows no folder named {variant!r}; give {name} another label")
        twin = next((other for other in files if other != variant and other.lower() == variant.lower()), None)
        if twin and sys.platform != "linux":
            raise InputError(f"{twin} and {variant} would share one folder on this system; rename one label")
        path = Path(name).expanduser() if name.startswith(("~/", f"~{os.sep}")) else Path(name)
        files.setdefault(variant, {}).setdefault(path.resolve(), path)
    return {name: list(files[name].values()) for name in sorted(files, key=lambda name: name != BASELINE)}


@dataclass
class Gathered:
    """What one variant's files held. A trace goes to the run folder at once, being large."""

    name: str
    launches: int = 0  # in the trace
    profiled: int = 0  # by ncu
    nsys_version: str | None = None
    stats: list[NsysStats] = field(default_factory=list)
    ncu: list[NcuExport] = field(default_factory=list)
    logs: dict[str, list[str]] = field(default_factory=dict)
    gpus: list[Gpu] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, run: RunFolder, path: Path, contents: Contents) -> None:
        if contents.trace:
            if self.launches:
                raise InputError(
                    f"{path} is a second trace of {self.name}; give each trace a label of its own"
                )
            copy_events(contents.trace, run.nsys_export(self.name))
            self.launches, self.nsys_version = contents.trace.require_kernels(), contents.trace.version
            self.gpus += contents.trace.gpus()
            self.notes += contents.trace.warnings
        if contents.stats:
            self.stats.append(contents.stats)
        if contents.ncu:
            self.ncu.append(contents.ncu)
            self.gpus += [contents.ncu.gpu] if contents.ncu.gpu else []
        for what, tables in (("the kernel tables", contents.stats), ("ncu's results", contents.ncu)):
            if tables and tables.runs > 1:
                raise InputError(f"{path} holds {what} of {tables.runs} runs; give each its own file")
            self.notes += tables.warnings if tables else []
        for lines in contents.sanitizer_runs:
            named = [tool for tool in SANITIZERS if tool in path.name.lower()]
            tool = judge(lines).tool or (named[0] if len(named) == 1 else None)
            if tool is None:
                self.notes.append(
                    "a sanitizer log that doesn't show its tool counts as memcheck, the default."
                )
            self.logs.setdefault(tool or "memcheck", []).extend(lines)
        self.notes += [str(error).replace(str(path), printable(path.name)) for error in contents.unread]

    def write(self, run: RunFolder) -> VariantRecord:
        steps = {}
        if not self.launches and self.stats:
            counts = {sum(kernel.count for kernel in stats.kernels) for stats in self.stats}
            if len(counts) > 1 or len({stats.is_summary for stats in self.stats}) < len(self.stats):
                raise InputError(
                    f"{self.name} has several nsys kernel tables; give each run a label of its own"
                )
            stats = min(self.stats, key=lambda stats: stats.is_summary)
            write_atomically(run.nsys_stats(self.name), stats.as_csv())
            self.launches = sum(kernel.count for kernel in stats.kernels)
        elif self.stats:
            self.notes.append("the trace is used, and the output of `nsys stats` is not.")
        if self.launches:
            steps["nsys"] = Step.profiled(self.launches)
        if self.ncu:
            export = _joined(self.ncu)
            write_atomically(run.ncu_export(self.name), export.as_csv())
            self.profiled = export.launch_count
            steps["ncu"] = Step.profiled(self.profiled)
            self.notes += export.warnings
            if export.is_summary:
                self.notes.append("ncu's values are averages over each kernel's launches.")
        for tool, lines in self.logs.items():
            write_atomically(run.sanitizer_log(self.name, tool), "\n".join(lines) + "\n")
            log = judge(lines)
            steps[tool] = Step(state=STATES[log.verdict], detail=log.summary)
        return VariantRecord(name=self.name, steps={step: steps[step] for step in STEPS if step in steps})


def _are_the_same(ours: list[Launch], theirs: list[Launch]) -> bool:
    return len(ours) == len(theirs) and all(
        short_name(launch.kernel) == short_name(other.kernel)
        and len({launch.metrics.get(GRID_SIZE), other.metrics.get(GRID_SIZE)} - {None}) < 2
        for launch, other in zip(ours, theirs, strict=True)
    )


def _joined(exports: list[NcuExport]) -> NcuExport:
    """Join several of ncu's files into one export, in which the same launches count once.

    Teams profile one kernel to a file, or one set of metrics.
    """
    files: list[list[Launch]] = []
    for export in sorted(exports, key=lambda export: len(export.units)):  # the fuller file's values win
        if earlier := next((file for file in files if _are_the_same(file, export.launches)), None):
            earlier[:] = map(_merged, earlier, export.launches)
        else:
            files.append(list(export.launches))
    launches = [
        replace(launch, process=1000 * number + launch.process)  # each file has an order of its own
        for number, of_file in enumerate(files)
        for launch in of_file
    ]
    notes = [SAME_LAUNCHES] if len(files) < len(exports) else []
    in_files = Counter(name for own in files for name in {short_name(launch.kernel) for launch in own})
    if shared := sorted(name for name, count in in_files.items() if count > 1):
        notes.append(f"several ncu files have {printable(', '.join(shared))}, so a launch may count twice.")
    units = {name: unit for export in exports for name, unit in export.units.items()}
    is_summary = any(export.is_summary for export in exports)
    return replace(exports[0], launches=launches, units=units, is_summary=is_summary, warnings=notes)


def _merged(earlier: Launch, launch: Launch) -> Launch:
    measured = {name: value for name, value in launch.metrics.items() if value is not None}
    metrics = launch.metrics | earlier.metrics | measured
    return replace(launch, count=max(earlier.count, launch.count), metrics=metrics)


def import_run(
    runs_dir: Path,
    files: Mapping[str, list[Path]],
    shape: Shape | None,
    gpu: str | None,
    find_tool: ToolFinder,
) -> RunFolder:
    """Make a run folder from each variant's files. Nothing appears unless every file could be read."""
    with TemporaryDirectory(prefix="gpt2prof-") as folder:
        staged = RunFolder(Path(folder))
        manifest = Manifest(
            tool_version=__version__,
            created=now(),
            origin="imported",
            command="gpt2prof import",
            settings=Settings(shapes=[shape] if shape else []),
        )
        gathered = [Gathered(variant) for variant in files]
        for variant in gathered:
            staged.results(variant.name).mkdir(parents=True)
            for path in files[variant.name]:
                with open_file(path, find_tool) as contents:
                    variant.add(staged, path, contents)
            manifest.variants.append(variant.write(staged))
        if versions := sorted({variant.nsys_version for variant in gathered if variant.nsys_version}):
            manifest.tools = {"nsys": printable(", ".join(versions))}
        manifest.gpu, gpu_caveats = _one_gpu([gpu for variant in gathered for gpu in variant.gpus], gpu)
        staged.save(manifest)

        with closing(open_database(staged)) as database:  # Windows can't delete an open file
            damaged = "SELECT variant, detail FROM steps WHERE step IN ('nsys', 'ncu') AND state != 'passed'"
            for name, detail in database.execute(damaged).fetchall():
                raise InputError(f"the files of {name} can't be used: {detail}")
            marked = "SELECT shape FROM launches UNION SELECT shape FROM counters"
            shapes = [found for (found,) in database.execute(marked) if found]
            if shape and shapes and shapes != [str(shape)]:
                raise InputError(
                    f"the files' NVTX ranges give the shapes {', '.join(shapes)}; leave out --shape"
                )
            notes = list(inference_notes(database, {v.name: (v.launches, v.profiled) for v in gathered}))
        notes += dict.fromkeys(f"{variant.name}: {note}" for variant in gathered for note in variant.notes)
        manifest.caveats = [Caveat(UNVERIFIED), *gpu_caveats, *map(Caveat, notes)]

        run = RunFolder.create(runs_dir)
        try:
            shutil.move(staged.path / "variants", run.path)
            run.save(manifest)
        except BaseException:
            shutil.rmtree(run.path, ignore_errors=True)
            raise
        return run


def _one_gpu(found: list[Gpu], stated: str | None) -> tuple[Gpu | None, list[Caveat]]:
    """Combine what the files say of their GPU. ncu's details page gives only a compute capability."""
    names = sorted({gpu.name for gpu in found if not gpu.unnamed})
    capabilities = {gpu.compute_capability for gpu in found} - {None}
    if len(names) > 1 or len(capabilities) > 1:
        listed = "; ".join(sorted({gpu.name for gpu in found}))
        text = f"The files come from different GPUs ({listed}), so their times can't be compared."
        return None, [Caveat(text, Topic.MIXED_GPUS)]
    given, recorded = (set(re.findall(r"\w+", text.lower())) for text in (stated or "", "".join(names)))
    if names and not given <= recorded:
        raise InputError(f"the files were recorded on {names[0]}, not {stated}; leave out --gpu")
    fields = {key: value for gpu in found for key, value in gpu.model_dump().items() if value is not None}
    if names or stated:
        fields |= {"name": names[0] if names else printable(stated or "", 80), "unnamed": False}
    notes = []
    if names and not stated and any(gpu.name not in names for gpu in found):
        notes.append(Caveat(f"Some files don't name their GPU, and are taken to come from the {names[0]}."))
    return (Gpu.model_validate(fields) if fields else None), notes
