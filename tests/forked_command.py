"""The real command in a process of its own, forked from one that has already done the slow imports."""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["__main__", __name__, *(f"gpt2_prof.{name}" for name in ("cli", "report.document", "runs.importer"))]
)


def _main(arguments, cwd, env, folder):
    from gpt2_prof.cli import main

    gc.freeze()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["gpt2prof", *arguments]
    main()


def run_forked(arguments, cwd, env):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        process = FORKS.Process(target=_main, args=(arguments, cwd, dict(env), folder))
        process.start()
        process.join()
        printed = ((folder / name).read_text(encoding="utf-8") for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)
