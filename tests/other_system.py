"""The command as on another system, as far as Linux can play one: python other_system.py win32 report ...

Libraries are imported first, since they would look for that system's own modules.
"""

import importlib
import os
import signal
import sys
import tomllib
import warnings
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))
LIBRARIES = (
    "matplotlib.figure",
    "pandas",
    "pydantic.main",
    "rich.console",
    "sqlite_utils",
    "typer",
    "getpass",
)
UNIX_MODULES = ("fcntl", "grp", "pty", "pwd", "resource", "termios")
UNIX_FUNCTIONS = ("fork", "geteuid", "getpgid", "getuid", "killpg", "setsid", "statvfs", "symlink", "uname")
UNIX_SIGNALS = ("SIGALRM", "SIGCHLD", "SIGHUP", "SIGKILL", "SIGPIPE", "SIGUSR1", "SIGXFSZ")


def installed_on(system):
    wanted = map(Requirement, PROJECT["project"]["dependencies"])
    return {one.name for one in wanted if not one.marker or one.marker.evaluate({"sys_platform": system})}


def open_files():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield descriptor.readlink()


def keep_to_the_rules_of_windows(event, arguments):
    if event in ("os.rename", "os.remove", "shutil.rmtree"):
        for path in (Path(os.fsdecode(one)) for one in arguments[: 1 + (event == "os.rename")]):
            if path.is_absolute() and any(file.is_relative_to(path) for file in open_files()):
                raise RuntimeError(f"{event} of {path}, which is open")
    creates = event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT)
    if creates and not isinstance(arguments[0], int):
        name = Path(os.fsdecode(arguments[0])).name
        if set(name) & set('<>:"\\|?*') or name.endswith((".", " ")) or PureWindowsPath(name).is_reserved():
            raise RuntimeError(f"{name} is no name on Windows")


def become(system):
    warnings.simplefilter("ignore", EncodingWarning)
    for library in LIBRARIES:
        importlib.import_module(library)
    absent = [name.replace("-", "_") for name in installed_on("linux") - installed_on(system)]
    del os.sched_getaffinity
    if system == "win32":
        absent += UNIX_MODULES
        for module, names in ((os, UNIX_FUNCTIONS), (signal, UNIX_SIGNALS)):
            for name in names:
                delattr(module, name)
        sys.stdout.reconfigure(encoding="cp1252")
        sys.stderr.reconfigure(encoding="cp1252", errors="backslashreplace")
        # What another program prints is rightly read in the system's own encoding.
        warnings.filterwarnings("error", category=EncodingWarning, module=r"gpt2_prof(?!\.core\.processes)")
        sys.addaudithook(keep_to_the_rules_of_windows)
    sys.modules.update(dict.fromkeys(absent))
    sys.platform = system


if __name__ == "__main__":
    become(sys.argv.pop(1))
    from gpt2_prof.cli import main

    main()
