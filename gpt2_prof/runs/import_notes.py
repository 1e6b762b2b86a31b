"""What a reader of an imported run must be told about how its launches got their ops."""

from collections.abc import Iterator, Mapping

from sqlite_utils import Database

from gpt2_prof.exports.ncu import INVOCATIONS

INFERRED = (
    "Ops and passes were inferred from the names and order of the launches, unless a file has gpt2prof's own "
    "NVTX ranges. Kernels that could not be placed are under `other`."
)
OWN_KERNELS = "FROM launches WHERE variant = ? AND kind = 'kernel'"
PROFILED = (
    "SELECT total(n) FROM (SELECT max(CASE metric WHEN ? THEN value ELSE 1 END) AS n "
    "FROM counters WHERE variant = ? GROUP BY launch_id)"
)


def inference_notes(database: Database, launches_in_files: Mapping[str, tuple[int, int]]) -> Iterator[str]:
    """Yield the notes. `launches_in_files` has each variant's numbers of launches, from nsys and ncu."""
    if database["launches"].count or database["counters"].count:
        yield INFERRED
    for variant, (in_file, profiled) in launches_in_files.items():
        if lost := profiled - database.execute(PROFILED, [INVOCATIONS, variant]).fetchone()[0]:
            yield (
                f"{variant}: {lost:.0f} of ncu's {profiled} launches lie outside a pass or have no known "
                "metric, and are left out."
            )
        if in_file:
            yield from (f"{variant}: {note}" for note in _on_passes(database, variant, in_file))
        unsure = "SELECT 1 FROM {} WHERE variant = ? AND site = 'matmul'"
        query = f"{unsure.format('launches')} UNION {unsure.format('counters')}"
        if database.execute(query, [variant, variant]).fetchone():
            yield (
                f"{variant}: the order of some matrix products is unknown, so they count as `matmul`, "
                "including any that attention launched under such a name."
            )


def _on_passes(database: Database, variant: str, in_file: int) -> Iterator[str]:
    query = f"SELECT shape, pass_index, sum(count), total(blocks) {OWN_KERNELS} GROUP BY 1, 2"
    passes = database.execute(query, [variant]).fetchall()
    if passes[0][1] is None:
        query = f"SELECT total(count) {OWN_KERNELS} AND op = 'encoder'"
        (encoders,) = database.execute(query, [variant]).fetchone()
        hint = f" (the encoder was launched {encoders:.0f} times)" if encoders > 1 else ""
        yield f"single passes are not evident, so nsys's rows cover all that the program ran{hint}."
        return
    if left_out := in_file - sum(count for _, _, count, _ in passes):
        yield f"{left_out} of {in_file} launches lie outside a whole pass and are left out."
    if len({(shape, blocks) for shape, _, _, blocks in passes}) > len({shape for shape, *_ in passes}):
        yield f"its {len(passes)} passes differ in size, as in text generation, so no one shape fits them."
    if len(passes) == 1:
        yield "there is one pass only, so its times may include the first launch's set-up."
