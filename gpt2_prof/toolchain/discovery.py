"""Finding nvcc, cuBLAS and the profilers, which clusters and wheels keep in many places."""

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from glob import glob
from itertools import chain, product
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.files import typed_path
from gpt2_prof.core.processes import capture

GCC = {"CC": "gcc", "CXX": "g++"}
HPC_SDK = "/opt/nvidia/hpc_sdk/Linux_*/*"
NSIGHT_COMPUTE_HOMES = (
    "/opt/nvidia/nsight-compute/*",
    f"{HPC_SDK}/profilers/*/Nsight_Compute",
    f"{HPC_SDK}/profilers/Nsight_Compute",
    "/usr/local/cuda*/nsight-compute*",
)
# Nsight Compute carries a copy of nsys, a little older than the standalone one.
NSYS_INSIDE_NCU = "host/target-linux-x64/nsys"
USUAL_PLACES = {
    "nvcc": ["/usr/local/cuda/bin/nvcc", f"{HPC_SDK}/cuda/*/bin/nvcc"],
    "compute-sanitizer": [
        "/usr/local/cuda/bin/compute-sanitizer",
        f"{HPC_SDK}/cuda/*/compute-sanitizer/compute-sanitizer",
    ],
    "ncu": [f"{home}/ncu" for home in NSIGHT_COMPUTE_HOMES],
    "nsys": [
        "/opt/nvidia/nsight-systems*/*/bin/nsys",
        f"{HPC_SDK}/profilers/*/Nsight_Systems/bin/nsys",
        f"{HPC_SDK}/profilers/Nsight_Systems/bin/nsys",
        *(f"{home}/{NSYS_INSIDE_NCU}" for home in NSIGHT_COMPUTE_HOMES),
    ],
}


def _newest_first(pattern: str) -> list[str]:
    return sorted(glob(pattern), key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)  # noqa: PTH207


def _candidates(name: str) -> Iterator[str | Path | None]:
    yield shutil.which(name)
    for home in filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))):
        yield Path(home, "bin", name)
    for pattern in USUAL_PLACES.get(name, []):
        yield from _newest_first(pattern)
    if name == "nsys" and (ncu := find_tool("ncu")):
        yield ncu.resolve().parent / NSYS_INSIDE_NCU
        yield from ncu.parent.parent.glob(f"nsight-compute*/{NSYS_INSIDE_NCU}")


def find_tool(name: str, chosen: Mapping[str, str] | None = None) -> Path | None:
    """The path that the user chose, else the tool on PATH, else in NVIDIA's usual places."""
    candidates = [typed_path(chosen[name])] if chosen and name in chosen else _candidates(name)
    programs = (Path(c).absolute() for c in candidates if c and Path(c).is_file() and os.access(c, os.X_OK))
    first = next(programs, None)
    if first and name in ("nsys", "ncu"):  # a toolkit has launchers for these even where it lacks them
        return next((path for path in chain([first], programs) if tool_version(path) != "unknown"), first)
    return first


def require_tool(name: str, chosen: Mapping[str, str] | None = None) -> Path:
    if path := find_tool(name, chosen):
        return path
    key = f"[tools] {name.replace('-', '_')} in gpt2prof.toml"
    if chosen and name in chosen:
        raise InputError(f"{chosen[name]} is not a program; correct {key}")
    raise InputError(f"{name} was not found; load the CUDA module, put it on PATH, or set {key}")


@cache
def tool_output(tool: Path, *arguments: str) -> str:
    try:
        done = capture([tool, *arguments], limit_s=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr


def tool_version(tool: Path) -> str:
    match = re.search(r"(?:, V|[Vv]ersion )(\d+(?:\.\d+)+)", tool_output(tool, "--version"))
    return match[1] if match else "unknown"


def torch_folder() -> Path | None:
    """Where torch is installed. It is not imported: that takes seconds, and minutes on a shared disk."""
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def require_cuda_torch() -> Path:
    folder = torch_folder()
    if folder is None or not (folder / "lib" / "libtorch_cuda.so").is_file():
        raise InputError(
            "PyTorch's CUDA build is not installed; see https://pytorch.org/get-started/locally/"
        )
    return folder


def torch_cuda_version() -> str | None:
    """The CUDA that torch was built for, such as 13.0."""
    folder = torch_folder()
    if folder is None or not (folder / "version.py").is_file():
        return None
    match = re.search(r"^cuda\b.*= ['\"]([\d.]+)", (folder / "version.py").read_text(encoding="utf-8"), re.M)
    return match[1] if match else None


def host_compilers() -> dict[str, str]:
    """CC and CXX for a build's environment: the user's choice, with GCC in place of Cray's wrappers.

    Delta's shell exports those for everyone. They link each loaded module's libraries, the driver included.
    """
    chosen = {name: os.environ[name] or gcc for name, gcc in GCC.items() if name in os.environ}
    names = {name: Path(compiler).name for name, compiler in chosen.items()}
    on_cray = names.get("CXX") == "CC" or shutil.which("CC")  # elsewhere, cc is the system's own compiler
    return chosen | {name: GCC[name] for name in chosen if on_cray and names[name] in ("cc", "CC")}


def require_host_compilers() -> str:
    """Return the path of the C++ compiler, once it and any C compiler that CC names are found."""
    found = {}
    for name, compiler in ({"CXX": "c++"} | host_compilers()).items():
        if not (path := shutil.which(compiler) or shutil.which(compiler.partition(" ")[0])):
            raise InputError(f"{compiler} was not found; install g++, or set {name} to a compiler")
        found[name] = path
    return found["CXX"]


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    version: str
    home: Path
    cublas_include: Path
    cublas_libraries: tuple[Path, Path]  # cuBLAS and cuBLASLt, by their full names

    @property
    def link_flags(self) -> list[str]:
        """The toolkit comes first: nvlink refuses the newer runtime that PyTorch keeps beside cuBLAS."""
        folders = [self.home / "lib64", self.home / "lib", self.cublas_libraries[0].parent]
        return [*(f"-L{path}" for path in folders), *(f"-l:{path.name}" for path in self.cublas_libraries)]


def toolkit_home(nvcc: Path) -> Path:
    """Ask nvcc for its toolkit's folder, since the nvcc on PATH may be a wrapper script."""
    match = re.search(r"^#\$ _HERE_=(.+)$", tool_output(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull), re.M)
    return (Path(match[1]) if match else nvcc.parent).resolve().parent


def find_cublas(home: Path, major: str, site_packages: Path | None) -> tuple[Path, tuple[Path, Path]] | None:
    """cuBLAS of the toolkit's major version: in it, beside it in the HPC SDK, or in PyTorch's wheels."""
    prefixes = [home, *home.glob("targets/*"), home.parent.parent / "math_libs" / home.name]
    if site_packages:
        prefixes += [site_packages / "nvidia" / f"cu{major}", site_packages / "nvidia" / "cublas"]
    for prefix, folder in product(prefixes, ("lib64", "lib", "lib/x86_64-linux-gnu")):
        cublas, lt = (prefix / folder / f"lib{name}.so.{major}" for name in ("cublas", "cublasLt"))
        if (prefix / "include" / "cublas_v2.h").is_file() and cublas.is_file() and lt.is_file():
            return prefix / "include", (cublas, lt)
    return None


def find_toolkit(chosen: Mapping[str, str] | None = None) -> Toolkit:
    nvcc = require_tool("nvcc", chosen)
    home, version, torch = toolkit_home(nvcc), tool_version(nvcc), torch_folder()
    major = version.split(".")[0]
    cublas = find_cublas(home, major, torch.parent if torch else None)
    if cublas is None:
        raise InputError(
            f"no cuBLAS for nvcc {version} is in {home}, the HPC SDK or PyTorch's wheels; "
            f"install the full toolkit, or a PyTorch built for CUDA {major}"
        )
    return Toolkit(nvcc, version, home, *cublas)
