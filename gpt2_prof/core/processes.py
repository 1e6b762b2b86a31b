"""Child processes: how they are started, what they inherit, and how they are stopped."""

import io
import math
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Any, BinaryIO, TypeVar

from gpt2_prof.core import signals
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.core.files import PACKAGE, last_lines, read_tail
from gpt2_prof.core.writes import rule_out_failed_write, writing

KERNEL_SWITCHES = ("GPT2_MATMUL_PATH", "NVIDIA_TF32_OVERRIDE")
# Profilers copy their environment into their reports, which teams hand in. They get these and no more.
PROFILER_VARIABLES = (
    *("CUDA_DEVICE_ORDER", "CUDA_MODULE_LOADING", "CUDA_VISIBLE_DEVICES", *KERNEL_SWITCHES),
    *("PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONPATH", "PYTHONUTF8"),
    *("HOME", "LC_ALL", "LD_LIBRARY_PATH", "OPENBLAS_NUM_THREADS", "PATH", "TMPDIR"),
)
# The folder to put on PYTHONPATH, unless the package is installed.
CHECKOUT = None if PACKAGE.parent.name.endswith("-packages") else PACKAGE.parent
KEPT_BYTES = 256 << 10  # of the start, and again of the end, of what a child prints
GRACE_S = 1.0  # between SIGTERM and SIGKILL
TIMEOUT_S = 60  # by default, an op or pass that takes longer counts as hung
START_UP_S = 1200  # importing torch from a busy shared disk has taken over eight minutes

T = TypeVar("T")
Say = Callable[[str], None]  # shows a line of progress

_interrupted = threading.Event()
_deadlines = [math.inf]  # by time.monotonic


def seconds_to_deadline() -> float:
    return min(_deadlines) - time.monotonic()


@contextmanager
def ending_within(seconds: float | None) -> Iterator[None]:
    """After so many seconds, every child in any thread is stopped, and its supervisor raises OutOfTime."""
    _deadlines.append(math.inf if seconds is None else time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadlines.pop()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def python_module(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", module, *arguments]


def child_environment() -> dict[str, str]:
    """This process's environment, set up so that a child imports this copy of the package."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = [str(Path(folder).resolve()) for folder in (CHECKOUT, *inherited) if folder]
    # CUDA_LAUNCH_BLOCKING, if left set after debugging, would add a wait to every timed launch.
    kept = {name: value for name, value in os.environ.items() if name != "CUDA_LAUNCH_BLOCKING"}
    # Importing numpy would otherwise start a thread on every core, each of which spins for a while.
    own = {"LC_ALL": "C", "PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}
    return {**kept, **own, "PYTHONPATH": os.pathsep.join(folders)}


def profiler_environment() -> dict[str, str]:
    return {name: value for name, value in child_environment().items() if name in PROFILER_VARIABLES}


@dataclass(frozen=True)
class Ending:
    status: int | None  # None if we stopped it
    tail: str  # the end of what it printed

    @property
    def ok(self) -> bool:
        return self.status == 0

    def describe(self) -> str:
        if self.status is None:
            return "did not finish in time and was stopped"
        how = f"exited with status {self.status}"
        if self.status < 0:
            how = f"was killed by {signal.strsignal(-self.status)}"
        return f"{how}, after printing: {last}" if (last := last_lines(self.tail)) else how


class HeadAndTail:
    """Writes the start of a stream at once and its end on `close`, and drops what lies between."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.seen, self.tail = file, 0, bytearray()

    def write(self, data: bytes) -> None:
        room = max(0, KEPT_BYTES - self.seen)
        self.seen += len(data)
        self.file.write(data[:room])
        self.tail += data[room:]
        del self.tail[:-KEPT_BYTES]

    def close(self) -> None:
        if (dropped := self.seen - 2 * KEPT_BYTES) > 0:
            self.file.write(f"\n[{dropped:,} bytes of output are left out here]\n".encode())
        self.file.write(self.tail)


def _copy_output(pipe: IO[bytes], write: Callable[[bytes], object], seconds: float) -> bool:
    """Pass a pipe's output to `write` for some seconds. Return False if the pipe closes before that."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0 and select.select([pipe], [], [], left)[0]:
        if not (data := os.read(pipe.fileno(), 1 << 16)):
            return False
        write(data)
    return True


def _stop_group(child: subprocess.Popen[bytes]) -> None:
    """Kill a child's process group.

    A child that still runs gets SIGTERM first, which ninja passes on to its compilers' own groups.
    """
    with suppress(ProcessLookupError):
        try:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGTERM)
                end = time.monotonic() + GRACE_S
                while time.monotonic() < end:
                    time.sleep(0.02)
                    child.poll()
                    os.killpg(child.pid, 0)  # raises once the group is empty
        finally:
            os.killpg(child.pid, signal.SIGKILL)


def start(command: Sequence[str | Path], stdin: int = DEVNULL, **options: Any) -> subprocess.Popen[bytes]:
    """Start a command, to be supervised later."""
    return subprocess.Popen(command, stdin=stdin, stdout=PIPE, stderr=STDOUT, process_group=0, **options)


def supervise(
    command: Sequence[str | Path] | subprocess.Popen[bytes],
    write: Callable[[bytes], object],
    limit_s: float | Callable[[], bool] = float("inf"),
    **options: Any,
) -> int | None:
    """Run a command, and pass what it prints to `write`. Returns its status, or None if it was overdue.

    It is stopped, with all that it started, on a signal, after `limit_s` seconds or once `limit_s()` is true.
    """
    began = time.monotonic()
    overdue = limit_s if callable(limit_s) else lambda: time.monotonic() - began > limit_s
    status = None
    with command if isinstance(command, subprocess.Popen) else start(command, **options) as child:
        assert child.stdout
        try:
            while status is None and not overdue():
                if _interrupted.is_set() or signals.received.is_set():
                    raise KeyboardInterrupt
                if seconds_to_deadline() < 0:
                    raise OutOfTime
                with suppress(subprocess.TimeoutExpired):
                    status = child.wait(0 if _copy_output(child.stdout, write, 0.2) else 0.2)
        finally:
            _stop_group(child)
            _copy_output(child.stdout, write, 0.2)  # a profiler's daemon may keep the pipe open
    return status


def run_child(
    command: Sequence[str | Path] | subprocess.Popen[bytes],
    output: Path,
    limit_s: float | Callable[[], bool],
    env: Mapping[str, str] | None = None,
) -> Ending:
    """Supervise a command in the folder of `output`, and append the start and end of what it prints there."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        writing(output, reads_too=True),
        output.open("ab", buffering=0) as log,
        closing(HeadAndTail(log)) as kept,
    ):
        offset = log.seek(0, os.SEEK_END)
        status = supervise(command, kept.write, limit_s, cwd=output.parent, env=env or child_environment())
    ending = Ending(status, read_tail(output, offset))
    if status:
        rule_out_failed_write(output.parent, ending.tail, status)
    return ending


def run_in_memory(command: Sequence[str | Path], limit_s: float, **options: Any) -> Ending:
    """Supervise a command, and return the start and the end of what it prints."""
    with closing(HeadAndTail(printed := io.BytesIO())) as kept:
        status = supervise(command, kept.write, limit_s, **options)
    return Ending(status, printed.getvalue().decode(errors="replace"))


def capture(
    command: Sequence[str | Path], limit_s: float | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run a short command, and keep what it prints."""
    return subprocess.run(
        command, stdin=DEVNULL, capture_output=True, errors="replace", timeout=limit_s, **options
    )


def side_by_side(jobs: Sequence[Callable[[], T]], workers: int) -> list[T]:
    """Run jobs that supervise children in threads. An error or a signal stops all of those children."""
    pool = ThreadPoolExecutor(workers)
    try:
        results = []
        for started in [pool.submit(job) for job in jobs]:
            # A signal may reach another thread, and its handler then runs only when this one wakes.
            while wait([started], timeout=0.2).not_done:
                pass
            results.append(started.result())
        return results
    except BaseException:
        _interrupted.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        _interrupted.clear()
