"""The child process that compiles one shim into ./model.so, and leaves ./complete if it succeeded.

It is a process of its own because torch loads what it has built, which runs a team's static initialisers.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

NEEDS_DEVICE_LINK = re.compile(
    "separate compilation|Unresolved extern|relocatable device code|-rdc="
    "|as a static definition|redefinition of"  # what becomes of an extern device variable without it
)
# torch forbids half arithmetic; the course's nvcc line doesn't.
HALF_MACROS = ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
ALLOW_HALF = [f"-U__CUDA_NO_{name}__" for name in HALF_MACROS]
# Function-local statics stay private, so that two variants can share a process.
PRIVATE_STATICS = "-Xcompiler=-fno-gnu-unique"
# The rules read the PTX, and the host's call graph from one section per function. ptxas tells the rest.
KEEP_EVIDENCE = ["-Xcompiler=-ffunction-sections,-fdata-sections", "--keep", "--keep-dir=kept", "-Xptxas=-v"]
# shims/gpt2prof_launches.h stands between the team's code and these functions of the CUDA runtime.
LAUNCHES = ("__cudaLaunchKernel", "cudaLaunchKernel", "cudaLaunchKernelExC", "cudaLaunchCooperativeKernel")
WRAPPED = (*LAUNCHES, *(f"{name}_ptsz" for name in LAUNCHES), "cudaGraphAddKernelNode")
WRAP = ",".join(f"--wrap={name}" for name in (*WRAPPED, "__cudaRegisterFunction", "__cudaGetKernel"))
LINE_MARKER = re.compile(rb'^# \d+ "(.*)".*\n', re.MULTILINE)
LIBRARY = Path("model.so")


@dataclass
class CompileRequest:
    source: str
    flags: list[str]
    link: list[str]
    rpath: str

    @property
    def sources(self) -> list[str]:
        """The shim, and any host code that was generated beside it."""
        return [self.source, *map(str, Path(self.source).parent.glob("gpt2prof_*.cpp"))]


def for_ninja(flags: list[str]) -> list[str]:
    """Quote flags for torch, which pastes them into a ninja file, whose commands go through a shell."""
    return [shlex.quote(flag).replace("$", "$$") for flag in flags]


def compile_with_torch(request: CompileRequest) -> None:
    from torch.utils import cpp_extension

    # The library uses nothing of torch: --as-needed drops it, so profiled processes start quickly.
    # The runtime is static, as nvcc links it, and so need not match the one that torch brings.
    link = ["-Wl,--as-needed,--no-undefined,-Bsymbolic", "-Xlinker", f"-rpath={request.rpath}", *request.link]
    link += [f"-Wl,{WRAP}", "-lcudart_static", "-ldl", "-lrt", "-lpthread"]
    # libtorch exports parts of the standard library, so the real one must come first. Where that is
    # not enough, the library must still load without Python's `import torch`.
    link += ["-lstdc++", "-lm", "-Xlinker", f"-rpath={cpp_extension.TORCH_LIB_PATH}"]
    cpp_extension.load(
        name=LIBRARY.stem,
        sources=request.sources,
        extra_cuda_cflags=for_ninja([*request.flags, *ALLOW_HALF, PRIVATE_STATICS, *KEEP_EVIDENCE]),
        extra_ldflags=for_ninja(link),
        build_directory=str(Path.cwd()),
        is_python_module=False,
        verbose=True,
    )


def failure_with_torch(request: CompileRequest) -> str | None:
    """Compile, and return the compiler's output if that fails.

    torch drops that output unless it may print it, so it is caught in a file in memory.
    """
    stdout = os.dup(1)
    with os.fdopen(os.memfd_create("printed"), "r+", errors="replace") as caught:
        os.dup2(caught.fileno(), 1)
        try:
            compile_with_torch(request)
            failure = None
        except RuntimeError as error:
            failure = str(error)
        finally:
            os.dup2(stdout, 1)
        caught.seek(0)
        printed = caught.read()
    if failure is None:
        print(printed)
        return None
    return printed or failure  # nothing is printed if torch stops before the compiler starts


def own_lines(preprocessed: bytes, folder: Path) -> bytes:
    """Return the preprocessed lines that came from files in a folder."""
    _, *pieces = LINE_MARKER.split(preprocessed)
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return b"".join(text for file, text in pairs if f"/{folder.parent.name}/{folder.name}/".encode() in file)


def compile_with_device_link(request: CompileRequest) -> None:
    """Compile code that needs -rdc=true with nvcc alone, since torch has no device link step."""
    nvcc = Path(os.environ["CUDA_HOME"], "bin", "nvcc")
    link = ["-Xlinker", f"--no-undefined,-Bsymbolic,{WRAP},-rpath={request.rpath}"]
    link += [*request.link, "-lcudadevrt"]
    shared = ["-rdc=true", "-shared", "-Xcompiler=-fPIC", PRIVATE_STATICS, *KEEP_EVIDENCE]
    command = [str(nvcc), *request.flags, *shared, *request.sources, "-o", str(LIBRARY), *link]
    if subprocess.run(command).returncode != 0:
        sys.exit(1)


def main() -> None:
    request = CompileRequest(**json.loads(sys.argv[1]))
    # ninja is installed beside this Python, whose environment need not be activated.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    kept = Path("kept")
    kept.mkdir()
    if {"-rdc=true", "--relocatable-device-code=true"} & set(request.flags):
        compile_with_device_link(request)
    elif (printed := failure_with_torch(request)) is not None:
        if not NEEDS_DEVICE_LINK.search(printed):
            sys.exit(printed)
        shutil.rmtree(kept)
        kept.mkdir()
        Path("needs-rdc").touch()
        compile_with_device_link(request)
    next(kept.glob("*.ptx")).rename("model.ptx")
    stem = Path(request.source).stem
    next(path for path in (kept / f"{stem}.o", Path(f"{stem}.cuda.o")) if path.exists()).rename("model.o")
    preprocessed = next(kept.glob("*.cpp4.ii")).read_bytes()
    Path("model.ii").write_bytes(own_lines(preprocessed, Path(request.source).parent))
    shutil.rmtree(kept)
    Path("complete").touch()


if __name__ == "__main__":
    main()
