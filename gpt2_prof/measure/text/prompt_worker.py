"""The child process that continues a prompt, for `gpt2prof generate`."""

from pathlib import Path

from pydantic import BaseModel

from gpt2_prof.core import Shape
from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.measure.engine.child import Channel, ChildJob, serve
from gpt2_prof.measure.timing.timer import wall_clock
from gpt2_prof.workloads.generator import Generator


class TextJob(ChildJob):
    """Continuing a prompt. The child posts a NewToken after each step."""

    module = "gpt2_prof.measure.text.prompt_worker"
    imports_torch = False
    library: Path
    checkpoint: Path
    prompt: list[int]
    new: int
    temperature: float
    seed: int
    end_token: int | None
    cublas: Cublas | None  # the copy that was verified


class NewToken(BaseModel):
    token: int
    ms: float


def continue_prompt(job: TextJob, channel: Channel) -> None:
    if job.cublas:
        job.cublas.load()
    library, shape = ModelLibrary(job.library), Shape(1, len(job.prompt), job.new)
    with library.model(job.checkpoint), channel.in_kernels():
        generator = Generator(library, job.prompt + [0] * job.new, shape, shape.length - 2)
        generator.temperature = job.temperature
        for action in [generator.prompt(shape.T), generator.step(shape.T)][: job.new]:  # to warm up
            generator.do(action)
        library.call("gpt2prof_seed", job.seed)
        clock = wall_clock(library.wait)
        for position in range(shape.T - 1, shape.length - 1):
            ms = clock(generator.up_to(position, shape.T))
            token = generator.rows[0][position + 1] = generator.chosen[0]
            channel.post(NewToken(token=token, ms=ms))
            if token == job.end_token:
                break


if __name__ == "__main__":
    serve(TextJob, continue_prompt)
