"""`report RUN RUN...`: teammates' runs as one temporary run folder. Those runs are never changed."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gpt2_prof.analysis.loading import read_results
from gpt2_prof.analysis.merging import MergedFolder
from gpt2_prof.compare.merge_notes import merge_caveats, refuse_misleading_times, refuse_unlike_runs
from gpt2_prof.compare.selection import Selection, Source
from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.core.records import write_record
from gpt2_prof.core.writes import writing
from gpt2_prof.exports.text import printable
from gpt2_prof.runs.database import database_in_memory
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.lookup import variant_name
from gpt2_prof.runs.manifest import Manifest, Merge, MergedRun, Settings
from gpt2_prof.runs.pack import packed_name
from gpt2_prof.runs.records import SourceTexts
from gpt2_prof.runs.sources import read_source_texts
from gpt2_prof.runs.stacks import RefusedStack
from gpt2_prof.runs.sweeps import sweeps_of
from gpt2_prof.runs.verdicts import JudgedRun
from gpt2_prof.workloads.generate import GENERATE
from gpt2_prof.workspace.project import Project

UNREAD = (".out", ".nsys-rep", ".ncu-rep", ".ncu-repz")  # by a report; the last three are large


def _short_name(run: RunFolder, runs: Sequence[RunFolder]) -> str:
    """Return as little of its path as tells it from the others. A reader should see no home folder."""
    parts, others = run.path.parts, [other.path.parts for other in runs if other != run]
    depth = next(n for n in range(1, len(parts) + 1) if all(parts[-n:] != other[-n:] for other in others))
    return printable(Path(*parts[-depth:]).as_posix().replace("`", "'"))


def _source(run: RunFolder, runs: Sequence[RunFolder]) -> Source:
    judged = JudgedRun(run.path).load()
    if not judged.variants:
        raise InputError(f"{run.path} has no variants; leave it out")
    with closing(database_in_memory(run, judged)) as database:
        return Source(_short_name(run, runs), run, run.load(), read_results(judged, database))


def _choice(typed: str, sources: Sequence[Source], runs_dir: Path) -> tuple[str, Source]:
    label, _, name = typed.partition("=")
    if not (label and name):
        raise InputError(f"--take {typed} is not VARIANT=RUN; write it like req_0={sources[0].name}")
    variant, source = variant_name(label), next((run for run in sources if run.name == name), None)
    if source is None:
        folder = RunFolder.find(name, runs_dir)
        source = next((run for run in sources if run.folder == folder), None)
    if source is None:
        raise InputError(f"--take names {name}, which is not among the runs to merge; add it to them")
    if not source.record(variant):
        raise InputError(f"{name} has no variant {variant}; choose from {', '.join(source.results.variants)}")
    return variant, source


def _each(values: Iterable[str | None]) -> str:
    return " / ".join(dict.fromkeys(filter(None, values)))


def _settings(selection: Selection) -> Settings:
    own = [source.stored.settings for source in selection.used]
    weights = {packed_name(settings.weights): settings.weights for settings in own}
    stated = [shape for source in selection.used if source.shapes for shape in source.stored.settings.shapes]
    return Settings(
        shapes=selection.shapes if selection.anchor.is_measured else stated[:1],
        workloads={GENERATE: selection.sequences} if selection.sequences else {},
        milestone=max(settings.milestone for settings in own),
        weights=_each(weights.values()),
        model=own[0].model,
        arch=selection.anchor.stored.settings.arch,
    )


def _manifest(selection: Selection) -> Manifest:
    stored, anchor = [source.stored for source in selection.used], selection.anchor.stored
    peers, worst = selection.peers_source, selection.worst
    runs = [
        MergedRun(
            name=source.name,
            created=source.stored.created,
            command=source.stored.command,
            budget_s=source.stored.settings.budget_s,
            tools=source.stored.tools,
            variants=selection.variants_from(source),
            gives_peers=source is peers,
        )
        for source in selection.used
    ]
    arguments = [source.name for source in selection.sources]
    arguments += [f"--take={variant}={source.name}" for variant, source in selection.taken.items()]
    return Manifest(
        tool_version=_each(run.tool_version for run in stored),
        created=stored[-1].created,
        origin=anchor.origin,
        bundled_kernels=anchor.bundled_kernels,
        settings=_settings(selection),
        gpu=anchor.gpu,
        tools={tool: _each(run.tools.get(tool) for run in stored) for own in stored for tool in own.tools},
        variants=[copy.source.stored.record(name) for name, copy in selection.chosen.items()],
        refused_stacks=_refused_stacks(selection),
        peers=peers.stored.peers if peers else None,
        caveats=merge_caveats(selection),
        merge=Merge(
            runs=runs, arguments=arguments, taken=list(selection.taken), drift=worst.drift if worst else 0
        ),
    )


def _refused_stacks(selection: Selection) -> list[RefusedStack]:
    """Return the refusals that concern the overlays as the merge shows them."""

    def is_current(name: str, run: Manifest) -> bool:
        shown = selection.chosen.get(name)
        own = next((record for record in run.variants if record.name == name), None)
        return bool(shown and own and shown.source.stored.record(name).source_hash == own.source_hash)

    refusals = {
        stack.name: stack
        for source in selection.used
        for stack in source.stored.refused_stacks
        if stack.name not in selection.chosen
        if all(is_current(name, source.stored) for name in stack.name.split("+"))
    }
    return list(refusals.values())


def _copy(source: Path, target: Path) -> None:
    """Copy a file unless it is lost, which the report then says."""
    if source.is_file():
        with writing(target, reads_too=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


def _write(merged: RunFolder, selection: Selection, home: Path) -> None:
    """Fill the folder, so that it is read like any other run's."""
    for name, copy in selection.chosen.items():
        for path in copy.source.folder.results(name).glob("*"):
            if path.suffix not in UNREAD:
                _copy(path, merged.results(name) / path.name)
    if selection.peers_source:
        _copy(selection.peers_source.folder.peers, merged.peers)
    if benches := [source.folder.bench for source in selection.sources if source.folder.bench.is_file()]:
        _copy(benches[-1], merged.bench)
    for number, sweep in enumerate(sweeps_of(*(source.folder for source in selection.sources))[0]):
        write_record(merged.packed_sweeps / f"{number}.json", sweep)
    texts: dict[str, str] = {}
    for source in selection.used:
        workspace = bundled() if source.stored.bundled_kernels else home
        texts |= read_source_texts(source.folder, source.stored, workspace).by_hash
    write_record(merged.source_texts, SourceTexts(by_hash=texts))
    merged.save(_manifest(selection))


@contextmanager
def merged_run(runs: Sequence[RunFolder], take: Sequence[str], project: Project) -> Iterator[RunFolder]:
    """Yield the merged run. Each of `take` is VARIANT=RUN. Of two runs of one age, the later named wins."""
    sources = sorted((_source(run, runs) for run in runs), key=lambda source: source.stored.created)
    refuse_unlike_runs(sources)
    choices = dict.fromkeys(_choice(typed, sources, project.runs_dir) for typed in take)
    if len(taken := dict(list(choices))) < len(choices):
        raise InputError("--take names two runs for one variant; keep one")
    selection = Selection(sources, taken)
    refuse_misleading_times(selection)

    own_runs = {name: selection.shown[copy.source] for name, copy in selection.chosen.items()}
    peers_run = selection.shown[selection.peers_source] if selection.peers_source else None
    with TemporaryDirectory(prefix="gpt2prof-") as folder:
        merged = MergedFolder(Path(folder, "merged").resolve(), own_runs, peers_run)
        _write(merged, selection, project.home)
        yield merged
