"""Planning a run by the GPU's free memory: which shapes fit, and how many processes beside each other."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpt2_prof.core import Caveat, InputError, Shape
from gpt2_prof.core.processes import usable_cores
from gpt2_prof.core.units import size
from gpt2_prof.core.words import first_few, listed
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.scan import bytes_needed
from gpt2_prof.measure.verify.shapes import ShapeSpace
from gpt2_prof.ops import matmul
from gpt2_prof.runs.manifest import Manifest, Settings
from gpt2_prof.toolchain.gpu import takes_several_processes
from gpt2_prof.workloads.forward import COURSE_SHAPE, FORWARD

LIGHT_BYTES = 2 << 30  # for a process that has a context, a tool and the weights, but no large activations
MOST_MEASURING = 8


class Widths(NamedTuple):
    """How many processes of each kind may run side by side."""

    verifying: int = 1
    sanitizing: int = 1
    measuring: int = 1


def _need(settings: Settings, shape: Shape) -> int:
    """Return the memory for verifying at a shape, which takes more than any other step."""
    op, site = (matmul.OP.name, "logits") if settings.ops == [matmul.OP.name] else (FORWARD, FORWARD)
    return bytes_needed(VerifyCase(op, site, shape, None), settings.model)


def _smaller(shape: Shape) -> Iterator[Shape]:
    """Yield the shape, and then ever smaller ones. The length, which matters more, is kept for longest."""
    yield from (replace(shape, B=batch) for batch in range(shape.B, 0, -1))
    yield from (Shape(1, shape.T >> halvings) for halvings in range(1, shape.T.bit_length()))


def fitted(settings: Settings, memory_bytes: int | None) -> Settings:
    """Return the settings with each pass cut down until it fits, and without any other shape that doesn't."""
    if memory_bytes is None:
        return settings

    def fits(shape: Shape) -> bool:
        return _need(settings, shape) <= memory_bytes

    if not fits(COURSE_SHAPE):
        raise InputError(
            f"the GPU has {size(memory_bytes)} free, and a run needs at least "
            f"{size(_need(settings, COURSE_SHAPE))}; stop its other programs, or use a larger one"
        )
    shapes = [next(filter(fits, _smaller(shape))) for shape in settings.shapes]
    asked = dict.fromkeys(scenario.shape for scenario in settings.scenarios)
    changes = {"shapes": list(dict.fromkeys(shapes)), "too_large": [s for s in asked if not fits(s)]}
    return settings.model_copy(update={**changes, "memory_bytes": memory_bytes})


def fit_run(manifest: Manifest, memory_bytes: int | None) -> Caveat | None:
    """Fit a run that has not begun to the memory. Return what it must then tell its reader, if anything."""
    asked = manifest.settings
    if asked.memory_bytes:
        return None
    if manifest.kind == "sweep":  # its own record has its shapes
        asked.memory_bytes = memory_bytes
        return None
    manifest.settings = settings = fitted(asked, memory_bytes)
    if not (settings.memory_bytes and settings.too_large):
        return None
    most = max(_need(settings, shape) for shape in settings.too_large)
    smaller = [str(shape) for shape in settings.shapes if shape not in asked.shapes]
    instead = f" The largest that fits is measured instead: {listed(smaller)}." if smaller else ""
    return Caveat(
        f"The GPU had {size(settings.memory_bytes)} free, too little for "
        f"{first_few(list(map(str, settings.too_large)))} (up to {size(most)}).{instead}"
    )


def widths(settings: Settings, memory_bytes: int | None) -> Widths:
    if not (memory_bytes and takes_several_processes()):
        return Widths()
    shapes = [COURSE_SHAPE, *(scenario.shape for scenario in settings.scenarios)]
    passes, cores = max(_need(settings, shape) for shape in shapes), usable_cores()
    scan = bytes_needed(
        VerifyCase(matmul.OP.name, "logits", ShapeSpace(settings.model).largest, 16), settings.model
    )
    light = 1 + (memory_bytes - passes) // LIGHT_BYTES
    limits = (
        min(memory_bytes // max(passes, scan), cores // 2),
        min(light, cores),
        min(light, cores // 2, MOST_MEASURING),  # a process that starts must not slow one that measures
    )
    return Widths(*(max(1, limit) for limit in limits))
