"""Compiling one staged shim into model.so, by the recipe that torch.utils.cpp_extension writes.

The library is not loaded: that would run a team's static initialisers, and may need a driver.
"""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.containers import digest_of
from gpt2_prof.core.files import replacing
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.processes import child_environment, python_module, supervise
from gpt2_prof.toolchain import torch_recipe
from gpt2_prof.toolchain.discovery import Toolkit, host_compilers, require_cuda_torch
from gpt2_prof.toolchain.targets import for_torch

NVCC_STAGES = Path(__file__).with_name("nvcc_stages.py")
SCRIPTS = (Path(__file__), NVCC_STAGES, Path(torch_recipe.__file__))  # a change to one can change a build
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
LINK_FLAG = re.compile(r"-L.+|-l(?!(?:ineinfo|to|toir|ib|ink|dir(?:=.*)?)$).+")  # less nvcc's own options
LINE_MARKER = re.compile(rb'^# \d+ "(.*)".*\n', re.MULTILINE)
LIBRARY = Path("model.so")
ANY_BUILD = b"@build@"  # stands for the name of a build's folder in a kept recipe


class NoRecipe(Exception):
    """torch stopped before it wrote one."""


def for_ninja(flags: Sequence[str]) -> list[str]:
    """Quote flags for torch, which pastes them into a ninja file, whose commands go through a shell."""
    return [shlex.quote(flag).replace("$", "$$") for flag in flags]


def path_with_ninja() -> str:
    """ninja is installed beside this Python, whose environment need not be activated."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    if not shutil.which("ninja", path=path):
        raise InputError("ninja was not found; run `pip install ninja`")
    return path


def own_lines(preprocessed: bytes, folder: Path) -> bytes:
    """Return the preprocessed lines that came from files in a folder."""
    _, *pieces = LINE_MARKER.split(preprocessed)
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return b"".join(text for file, text in pairs if f"/{folder.parent.name}/{folder.name}/".encode() in file)


@dataclass
class Compilation:
    source: Path  # in a folder inside the build's
    toolkit: Toolkit
    arch: str
    shared_flags: list[str]  # those that the next variant is likely to have too
    variant_flags: list[str]
    lock: int  # inherited, so that a compiler that outlives a killed parent is still waited for
    printed: bytearray = field(default_factory=bytearray)  # a log on a full disk would lose the cause
    status: int | None = None  # of the last command

    @property
    def folder(self) -> Path:
        return self.source.parents[1]

    @property
    def sources(self) -> list[str]:
        """The shim, and any host code that was generated beside it."""
        return [str(self.source), *map(str, sorted(self.source.parent.glob("gpt2prof_*.cpp")))]

    @property
    def nvcc(self) -> str:
        return str(self.toolkit.home / "bin" / "nvcc")

    @property
    def link_flags(self) -> list[str]:
        """Our libraries and the team's. The driver's stub lets -lcuda link where there is no driver."""
        asked = filter(LINK_FLAG.fullmatch, self.shared_flags)
        rpath = f"-rpath={self.toolkit.cublas_libraries[0].parent}"
        return ["-Xlinker", rpath, *self.toolkit.link_flags, *asked, f"-L{self.toolkit.home}/lib64/stubs"]

    def _succeeds(self, command: Sequence[str]) -> bool:
        """Run a command in the build's folder. Only the last command's output is kept."""
        environment = (
            child_environment() | host_compilers() | for_torch(self.arch) | {"PATH": path_with_ninja()}
        )
        environment["CUDA_HOME"] = str(self.toolkit.home)
        self.printed.clear()
        self.status = supervise(
            command, self.printed.extend, cwd=self.folder, env=environment, pass_fds=[self.lock]
        )
        return self.status == 0

    def _recipe(self) -> bytes:
        """Return torch's ninja file for this folder. torch is asked once for all builds with these flags."""
        # The library uses nothing of torch: --as-needed drops it, so profiled processes start quickly.
        # The runtime is static, as nvcc links it, and so need not match the one that torch brings.
        link = [f"-Wl,--as-needed,--no-undefined,-Bsymbolic,{WRAP}", *self.link_flags]
        link += ["-lcudart_static", "-ldl", "-lrt", "-lpthread"]
        # libtorch exports parts of the standard library, so the real one must come first. Where that is
        # not enough, the library must still load without Python's `import torch`.
        torch = require_cuda_torch()
        link += ["-lstdc++", "-lm", "-Xlinker", f"-rpath={torch / 'lib'}"]
        ours = [*ALLOW_HALF, PRIVATE_STATICS, *KEEP_EVIDENCE]
        request = json.dumps(
            {
                "name": LIBRARY.stem,
                "sources": self.sources,
                "extra_cuda_cflags": [*for_ninja(self.shared_flags), "$variant_flags", *ours],
                "extra_ldflags": for_ninja(link),
            }
        )
        name = self.folder.name
        scripts = [path.read_bytes() for path in (*SCRIPTS, torch / "version.py")]
        key = digest_of(request.replace(name, ""), scripts, self.toolkit, host_compilers(), sys.executable)
        kept = self.folder.with_name(f"{key[:20]}.ninja")
        with exclusive(kept.with_suffix(".lock")):
            if not kept.exists():
                if not self._succeeds(python_module(torch_recipe.__name__, request)):
                    raise NoRecipe
                written = (self.folder / torch_recipe.RECIPE).read_bytes()
                with replacing(kept) as partial:
                    partial.write_bytes(written.replace(name.encode(), ANY_BUILD))
            return kept.read_bytes().replace(ANY_BUILD, name.encode())

    def _by_recipe(self) -> bool:
        def variable(name: str, words: Sequence[str]) -> bytes:
            return os.fsencode(f"{name} = {' '.join(for_ninja(words))}\n")

        # ninja expands a variable's value as it reads it, and a rule's command only at the end.
        before = variable("variant_flags", self.variant_flags)
        after = variable("nvcc", [sys.executable, "-I", "-S", str(NVCC_STAGES), self.nvcc])
        (self.folder / torch_recipe.RECIPE).write_bytes(before + self._recipe() + after)
        return self._succeeds(["ninja", "-v"])

    def _with_device_link(self) -> bool:
        """Compile code that needs -rdc=true with nvcc alone, since torch has no device link step."""
        host = ["-ccbin", compiler] if (compiler := host_compilers().get("CC")) else []
        shared = ["-rdc=true", "-shared", "-Xcompiler=-fPIC", PRIVATE_STATICS, *KEEP_EVIDENCE]
        link = ["-Xlinker", f"--no-undefined,-Bsymbolic,{WRAP}", *self.link_flags, "-lcudadevrt"]
        flags = [*host, *self.shared_flags, *self.variant_flags, *shared]
        return self._succeeds([self.nvcc, *flags, *self.sources, "-o", str(LIBRARY), *link])

    def run(self) -> bool:
        """Leave the library, and the evidence that the rules read, in the build's folder."""
        folder, kept = self.folder, self.folder / "kept"
        kept.mkdir()
        if {"-rdc=true", "--relocatable-device-code=true"} & set(self.shared_flags):
            compiled = self._with_device_link()
        else:
            compiled = self._by_recipe()
            if not compiled and NEEDS_DEVICE_LINK.search(self.printed.decode(errors="replace")):
                shutil.rmtree(kept)
                kept.mkdir()
                (folder / "needs-rdc").touch()
                compiled = self._with_device_link()
        if compiled:
            objects = (kept / f"{self.source.stem}.o", folder / f"{self.source.stem}.cuda.o")
            next(filter(Path.exists, objects)).rename(folder / "model.o")
            next(kept.glob("*.ptx")).rename(folder / "model.ptx")
            preprocessed = next(kept.glob("*.cpp4.ii")).read_bytes()
            (folder / "model.ii").write_bytes(own_lines(preprocessed, self.source.parent))
        shutil.rmtree(kept)
        return compiled
