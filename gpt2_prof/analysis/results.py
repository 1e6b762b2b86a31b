"""A run's tables, read once into the typed values that the analysis works on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlite_utils import Database

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import Profile, Profiler, Row
from gpt2_prof.analysis.timing import Speedup, Timing
from gpt2_prof.analysis.work import Ceilings, ceilings_of
from gpt2_prof.core.model import Shape
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step

BASELINE = "baseline"

Key = tuple[str, str | None]  # variant and shape


@dataclass(frozen=True)
class Results:
    """Times and profiles are those of sound variants only: wrong kernels are never ranked."""

    manifest: Manifest
    ceilings: Ceilings | None
    timings: Mapping[Key, Timing]
    peers: Mapping[Key, Timing]  # by a name such as "PyTorch TF32, CUDA graph"
    profiles: Mapping[Key, Profile]
    checks: Sequence[Row]
    sanitizers: Sequence[Row]
    rules: Sequence[Row]

    @property
    def variants(self) -> list[str]:
        return [variant.name for variant in self.manifest.variants]

    @property
    def sound(self) -> list[str]:
        return [variant.name for variant in self.manifest.variants if variant.sound]

    @property
    def shapes(self) -> list[str | None]:
        """Those with any measurement, fewest tokens first."""
        found = {shape for _, shape in (*self.timings, *self.profiles)}
        return sorted(found, key=lambda shape: (Shape.parse(shape).tokens if shape else 0, shape or ""))

    @property
    def main_shapes(self) -> list[str | None]:
        """The smallest and the largest, which the text discusses."""
        return list(dict.fromkeys(self.shapes[:1] + self.shapes[-1:]))

    @property
    def sm_count(self) -> int | None:
        return self.manifest.gpu.sm_count if self.manifest.gpu else None

    @property
    def gpu_name(self) -> str | None:
        return self.manifest.gpu.name if self.manifest.gpu else None

    def logits_rmse(self, variant: str) -> float | None:
        rows = (row for row in self.checks if row["variant"] == variant and row["op"] == "forward")
        return max((row["rmse"] for row in rows if row["rmse"] is not None), default=None)

    def speedup(self, variant: str, shape: str | None, over: str = BASELINE) -> Speedup | None:
        before, after = self.timings.get((over, shape)), self.timings.get((variant, shape))
        return Speedup.of(before, after) if before and after else None

    def profiles_at(self, shape: str | None) -> list[Profile]:
        """Those that can be set against each other, in the run's order. Traces come before ncu's times."""
        found = [self.profiles[v, shape] for v in self.variants if (v, shape) in self.profiles]
        first = min(
            found, key=lambda profile: (not profile.whole_pass, profile.clock != "nsys"), default=None
        )
        return [profile for profile in found if first and self.comparable(first, profile)]

    def comparable(self, a: Profile, b: Profile) -> bool:
        mixed = self.manifest.gpu is None and any("different GPUs" in note for note in self.manifest.notes)
        return a is b or (a.comparable(b) and not mixed)

    def ranking(self, shape: str | None) -> list[str]:
        """Fastest first, by the timer; without timings, by GPU time."""
        timed = {v: self.timings[v, shape].ms for v in self.variants if (v, shape) in self.timings}
        ms = timed or {profile.variant: profile.ms for profile in self.profiles_at(shape)}
        return sorted(ms, key=ms.__getitem__)

    def fastest_profile(self, shape: str | None) -> Profile | None:
        profiles = {profile.variant: profile for profile in self.profiles_at(shape)}
        return next((profiles[variant] for variant in self.ranking(shape) if variant in profiles), None)


def _grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return dict(groups)


def _timings(rows: Iterable[Row]) -> dict[Key, Timing]:
    return {
        key: Timing.of([[row["ms"] for row in passes] for passes in _grouped(group, "round").values()])
        for key, group in _grouped(rows, "variant", "shape").items()
    }


def _peers(rows: Iterable[Row]) -> dict[Key, Timing]:
    def name(peer: str, mode: str) -> str:
        return f"PyTorch {peer.removeprefix('torch-').upper()}, {'CUDA graph' if mode == 'graph' else mode}"

    groups = _grouped(rows, "peer", "mode", "shape").items()
    return {(name(peer, mode), shape): Timing.of([[r["ms"] for r in g]]) for (peer, mode, shape), g in groups}


def _profiles(db: Database, manifest: Manifest, ceilings: Ceilings | None) -> dict[Key, Profile]:
    by = ("variant", "shape")
    launches = _grouped(db.query("select * from launches where duration_ns > 0 order by start_ns"), *by)
    api_calls = _grouped(db.query("select * from api_calls order by start_ns"), *by)
    metrics = _grouped(db.query("select * from counters where value is not null order by launch_id"), *by)
    profiles = {}
    for key in launches.keys() | metrics.keys():
        variant = manifest.variant(key[0])
        if not variant.sound:
            continue
        profiled = [
            (rows[0], Counters(rows[0]["kernel"] or "", {row["metric"]: row["value"] for row in rows}))
            for rows in _grouped(metrics.get(key, []), "launch_id").values()
        ]
        plain = False if variant.name == BASELINE else None
        tf32 = variant.precision == "tf32" if variant.precision else plain
        measured = manifest.origin == "measured"
        profiler = Profiler(variant.name, key[1], manifest.settings.model, ceilings, tf32, measured)
        if key in launches:
            profiles[key] = profiler.from_trace(launches[key], api_calls.get(key, []), profiled)
        elif profile := profiler.from_counters(profiled):
            profiles[key] = profile
    return profiles


def read_results(manifest: Manifest, db: Database) -> Results:
    def table(name: str) -> list[Row]:
        return list(db.query(f"select * from {name}"))

    manifest = manifest.model_copy(deep=True)
    for row in table("steps"):  # the database knows of a step whose evidence has been lost since
        if row["variant"]:
            manifest.variant(row["variant"]).steps[row["step"]] = Step(
                state=row["state"], detail=row["detail"] or ""
            )
    measured = {row["name"]: row["value"] for row in table("ceilings")}
    ceilings = ceilings_of(measured, manifest.gpu.name if manifest.gpu else None)
    return Results(
        manifest,
        ceilings,
        _timings(row for row in table("timings") if manifest.variant(row["variant"]).sound),
        _peers(table("peer_timings")),
        _profiles(db, manifest, ceilings),
        table("checks"),
        table("sanitizers"),
        table("rules"),
    )


def load_results(run: RunFolder) -> Results:
    manifest, db = run.load(), open_database(run)
    try:
        return read_results(manifest, db)
    finally:
        db.close()
