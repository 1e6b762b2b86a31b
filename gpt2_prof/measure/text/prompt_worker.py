"""The child process that continues a prompt, for `gpt2prof generate`."""

from dataclasses import dataclass

from pydantic import BaseModel

from gpt2_prof.core import Shape
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import TorchlessJob
from gpt2_prof.measure.timing.timer import wall_clock
from gpt2_prof.workloads.generator import Generator


@dataclass(frozen=True)
class TextRequest:
    prompt: list[int]
    new: int
    temperature: float
    seed: int


class TextJob(TorchlessJob):
    """Continuing a prompt. The child posts a NewToken after each step."""

    module = "gpt2_prof.measure.text.prompt_worker"
    request: TextRequest
    end_token: int | None


class NewToken(BaseModel):
    token: int
    ms: float


def continue_prompt(job: TextJob, channel: Channel) -> None:
    library, request = job.open_library(), job.request
    shape = Shape(1, len(request.prompt), request.new)
    with library.model(job.checkpoint), channel.in_kernels():
        generator = Generator(library, request.prompt + [0] * request.new, shape, shape.length - 2)
        generator.temperature = request.temperature
        for action in [generator.prompt(shape.T), generator.step(shape.T)][: request.new]:  # to warm up
            generator.do(action)
        library.call("gpt2prof_seed", request.seed)
        clock = wall_clock(library.wait)
        for position in range(shape.T - 1, shape.length - 1):
            ms = clock(generator.up_to(position, shape.T))
            token = generator.rows[0][position + 1] = generator.chosen[0]
            channel.post(NewToken(token=token, ms=ms))
            if token == job.end_token:
                break


if __name__ == "__main__":
    serve(TextJob, continue_prompt)
