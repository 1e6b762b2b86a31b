"""Scripts to edit and submit by hand. Nothing is built for them, so the first job does that itself."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from gpt2_prof.cluster import slurm
from gpt2_prof.cluster.estimates import BUILD_S, job_s, sweep_s, unbuilt_manifest
from gpt2_prof.cluster.limits import partition_cap_s, time_limit
from gpt2_prof.cluster.scripts import job_script, new_job_name
from gpt2_prof.cluster.site import Site
from gpt2_prof.cluster.stages import Stage
from gpt2_prof.core.processes import Say
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.measure.sweep.plan import SweepRequest
from gpt2_prof.runs.folder import RunFolder


def _common_options(request: RunRequest) -> list[str]:
    workspace, weights = request.workspace, request.weights
    options = {
        "arch": request.arch,
        "budget": f"{request.budget_s:g}",
        "timeout": f"{request.timeout_s:g}",
        "weights": Path(weights).resolve() if weights and Path(weights).exists() else weights,
        "workspace": None if workspace.is_bundled else workspace.root,
        "baseline": None if workspace.baseline == workspace.root / "kernels" else workspace.baseline,
    }
    return [f"--{name}={value}" for name, value in options.items() if value]


def _prepare_arguments(request: RunRequest) -> list[str]:
    """Return the arguments from which `prepare-job` makes the same request, given gpt2prof.toml."""
    config = request.project.config
    return [
        *request.typed_variants,
        *_common_options(request),
        *(f"--shape={shape}" for shape in request.parsed_shapes()),
        *(f"--generate={text}" for text in request.generate),
        *(f"--op={op}" for op in request.ops),
        f"--milestone={config.milestone}",
        *(f"--tool={name}={path}" for name, path in config.tools.chosen().items()),
        *([f"--set={request.ncu_set}"] if "ncu" in request.steps else []),
        *([] if request.tries_repairs else ["--no-fix"]),
    ]


def sweep_script(request: SweepRequest, site: Site, fresh: bool) -> str:
    """Return a script that runs `sweep` itself, which builds what it lacks and resumes earlier work."""
    home = request.run.project.home
    words = [*request.arguments, *_common_options(request.run), *(["--fresh"] if fresh else [])]
    planned = request.planned()
    expected_s = BUILD_S * len(planned) + sweep_s(unbuilt_manifest(request.run), planned)
    limit = time_limit(site, expected_s, partition_cap_s(site, slurm.is_configured()))
    return job_script(site, "sweep", new_job_name("sweep"), home, home, home, limit, instead=words)


def scripts_for(
    work: RunRequest | RunFolder, site: Site, stages: Sequence[Stage], home: Path, fresh: bool = False
) -> list[str]:
    """Return each stage's script. The output goes to `home`, since Slurm makes no folder for it."""
    if isinstance(work, RunFolder):
        run, prepare, building_s = work.path, [], 0
    else:
        run = work.runs_dir / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-by-hand"
        prepare = _prepare_arguments(work) + (["--fresh"] if fresh else [])
        building_s = BUILD_S * len(work.sources)
    cap_s, scripts = partition_cap_s(site, slurm.is_configured()), []
    for stage in stages:
        limit = time_limit(site, building_s + job_s(work, stage), cap_s)
        scripts.append(job_script(site, stage, new_job_name(stage), run, home, home, limit, prepare))
        prepare, building_s = [], 0  # only the first job builds
    return scripts


def prepare_at(path: Path, request: RunRequest, say: Say, fresh: bool = False) -> None:
    """Make the run that the scripts name, unless an earlier job has."""
    if not RunFolder(path).manifest_file.exists():
        prepare_run(request, path.parent, say, fresh=fresh).path.rename(path)
