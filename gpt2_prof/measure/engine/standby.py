"""Child processes that import torch before they have a job, since that takes longer than many a job.

A run starts them while its kernels compile. One that gets no job ends when its parent closes the pipe.
"""

import json
import os
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, Popen

from gpt2_prof.core.processes import child_environment, python_module, start

MODULE = "gpt2_prof.measure.engine.standby"
IMPORTED = ("gpt2_prof.measure.verify.op_checks", "gpt2_prof.measure.verify.pass_checks")

_waiting: list[tuple[Popen[bytes], dict[str, str]]] = []


@contextmanager
def standing_by(count: int) -> Iterator[None]:
    with ExitStack() as started:
        for _ in range(count):
            env = child_environment()
            _waiting.append((started.enter_context(start(python_module(MODULE), stdin=PIPE, env=env)), env))
        try:
            yield
        finally:
            while _waiting:
                _waiting.pop()[0].kill()


def put_to_work(
    module: str, arguments: Sequence[str], cwd: Path, env: Mapping[str, str]
) -> Popen[bytes] | None:
    """Have a waiting process run a module, and return it. None if there is none for this environment."""
    with suppress(IndexError, BrokenPipeError):
        if _waiting[0][1].items() <= env.items():  # torch reads some variables as it is imported
            child, _ = _waiting.pop(0)
            assert child.stdin
            cwd.mkdir(parents=True, exist_ok=True)
            with child.stdin as pipe:
                pipe.write(json.dumps([module, arguments, str(cwd), dict(env)]).encode())
            return child
    return None


def main() -> None:
    for name in IMPORTED:
        import_module(name)
    if order := sys.stdin.read():
        module, sys.argv[1:], cwd, env = json.loads(order)
        os.chdir(cwd)
        os.environ.update(env)
        runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main()
