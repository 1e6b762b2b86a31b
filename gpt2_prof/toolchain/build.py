"""Stage a variant, compile it with a shim into a shared library, and keep the result by its content."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpt2_prof.core import InputError, Precision, Variant
from gpt2_prof.core.containers import digest_of
from gpt2_prof.core.files import cache_dir
from gpt2_prof.core.locks import NO_LOCKS, exclusive
from gpt2_prof.core.places import Place
from gpt2_prof.core.processes import Ending, Say, side_by_side, usable_cores
from gpt2_prof.core.progress import counting
from gpt2_prof.core.writes import WriteFailed, rule_out_failed_write, writing
from gpt2_prof.toolchain.build_errors import error_lines, place_of
from gpt2_prof.toolchain.compile import SCRIPTS, Compilation, NoRecipe
from gpt2_prof.toolchain.discovery import (
    Toolkit,
    find_toolkit,
    host_compilers,
    require_cuda_torch,
    require_host_compilers,
)
from gpt2_prof.toolchain.instrument import instrumented_model
from gpt2_prof.toolchain.program import Program, read_program
from gpt2_prof.toolchain.shim import SHIMS, generated_files
from gpt2_prof.toolchain.targets import newer_gpu_needed, require_target
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.sources import SOURCE_SUFFIXES, Sources

MOST_BUILDS = 12  # at once; each takes over 1 GB
EXPANDED_BY_NVCC = '$"`'  # it hands each path to a shell, in double quotes
NOT_IN_CACHE = EXPANDED_BY_NVCC + ":|\n\r"  # torch leaves these unescaped in its ninja file
NVCC_VARIABLES = ("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


@dataclass(frozen=True)
class BuildOptions:
    toolkit: Toolkit
    arch: str
    include: tuple[Path, ...] = ()
    extra_flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_target(self.toolkit.nvcc, self.arch)

    @classmethod
    def of(cls, project: Project, arch: str) -> "BuildOptions":
        include = tuple(project.path(folder).resolve() for folder in project.config.build.include)
        if missing := [folder for folder in include if not folder.is_dir()]:
            raise InputError(f"{missing[0]} is not a folder; correct [build] include in gpt2prof.toml")
        toolkit = find_toolkit(project.config.tools.chosen())
        return cls(toolkit, arch, include, tuple(project.config.build.flags))

    @property
    def course_flags(self) -> list[str]:
        return ["-O3", f"-arch={self.arch}", "-std=c++17", "-rdc=true", "-g", "-lineinfo", *self.extra_flags]

    @property
    def flags(self) -> list[str]:
        """The course's flags, less -rdc=true and -g. Hopper's own instructions come with sm_90a alone."""
        target = f"-gencode=arch={self.arch.replace('sm', 'compute')},code={self.arch}"
        hopper = ["-DGPT2_HOPPER"] if self.arch == "sm_90a" else []
        return ["-O3", "-std=c++17", "-lineinfo", target, *hopper, *self.extra_flags]

    def flags_for(self, sources: Sources) -> list[str]:
        return [*self.flags, *sources.variant.flags]


@dataclass(frozen=True)
class Build:
    sources: Sources
    folder: Path
    asked_flags: list[str]
    cached: bool
    printed: bytes = b""  # by the compiler. The next build of the same sources clears a failed one's folder.

    @property
    def flags(self) -> list[str]:
        """The flags that were asked for, and -rdc=true if the code turned out to need it."""
        return [*self.asked_flags, *(["-rdc=true"] if (self.folder / "needs-rdc").exists() else [])]

    @property
    def staged(self) -> Path:
        return self.folder / "sources"

    @property
    def library(self) -> Path:
        return self.folder / "model.so"

    @property
    def ptx(self) -> Path:
        return self.folder / "model.ptx"

    @property
    def preprocessed(self) -> Path:
        """The team's code as the host compiler's preprocessor left it."""
        return self.folder / "model.ii"

    @property
    def ok(self) -> bool:
        return (self.folder / "complete").exists()

    @property
    def log(self) -> str:
        """What the compiler printed, with the user's own paths in place of the staged ones."""
        return self.sources.with_user_paths(self.printed.decode(errors="replace"), self.staged)

    @property
    def errors(self) -> list[str]:
        """Why it does not compile, the first cause first."""
        if need := newer_gpu_needed(self.log, self.asked_flags):
            return [need.message]
        return error_lines(self.log) or ["the compiler was killed; it may have run out of memory"]

    @property
    def was_killed(self) -> bool:
        """Whether it failed without printing anything."""
        return not (self.ok or self.log.strip())

    @property
    def needed_arch(self) -> str:
        """The newer architecture that a failed build needs, such as sm_90; empty if it needs none."""
        return need.arch if (need := newer_gpu_needed(self.log, self.asked_flags)) else ""

    @property
    def error_place(self) -> Place | None:
        """Where the first error is, by staged name, if that is in one of the team's files."""
        errors = error_lines(self.printed.decode(errors="replace").replace(f"{self.staged}/", ""))
        place = place_of(errors[0]) if errors and not self.needed_arch else None
        return place if place and place.file in self.sources.contents else None

    def headline(self) -> str:
        outcome = "does not compile" if not self.ok else "unchanged" if self.cached else "built"
        return f"{self.sources.variant.name}: {outcome}"

    def describe(self) -> str:
        return "\n  ".join([self.headline(), *([] if self.ok else self.errors[:10])])

    @property
    def program(self) -> Program:
        """What each op can run. Only a build of the model's shim has ops."""
        return read_program(self.folder / "model.o", self.ptx)

    @property
    def precision(self) -> Precision:
        """TF32 if code that can run may round to ten bits. cuBLAS may, and only says so at run time."""
        return "tf32" if self.program.whole.may_round or self.program.untraced.may_round else "fp32"


def _cache_key(sources: Sources, options: BuildOptions, shim: str) -> str:
    outside = (p for folder in options.include for p in folder.rglob("*") if p.suffix in SOURCE_SUFFIXES)
    stamps = sorted((str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in outside if p.is_file())
    own = [generated_files(shim, sources), instrumented_model(sources, Path())]
    own += [path.read_bytes() for path in (*sorted(SHIMS.glob("*.h")), *SCRIPTS)]
    compilers = [host_compilers(), *map(os.environ.get, NVCC_VARIABLES)]
    flags = options.flags_for(sources)
    return digest_of(sources.digest, sources.search, options, flags, stamps, own, compilers)[:20]


def _refuse_characters(folder: Path, characters: str, remedy: str) -> None:
    if found := [character for character in str(folder) if character in characters]:
        raise InputError(f"nvcc and ninja can't work with the {found[0]!r} in {str(folder)!r}; {remedy}")


def builds_dir() -> Path:
    _refuse_characters(cache_dir(), NOT_IN_CACHE, "set GPT2PROF_CACHE to a folder without it")
    return cache_dir() / "builds"


def _rule_out_set_up(folder: Path, options: BuildOptions, printed: str, status: int | None) -> None:
    """Raise an error if the build failed because of this machine's set-up, and not of the kernels."""
    rule_out_failed_write(folder, printed, status)
    rule_out_failed_write(Path(os.environ.get("TMPDIR") or "/tmp"), "")  # nvcc, unlike Python, tries no other
    if any(f"OSError: [Errno {code}]" in printed for code in NO_LOCKS):
        raise InputError(
            f"PyTorch can't lock its build, since the file system of {cache_dir()} has no file locks; "
            "set GPT2PROF_CACHE to a folder on another, such as a local disk"
        )
    if refusal := re.search(r"#error -- unsupported \w+ version! ([^!\n]*)", printed):
        raise InputError(
            f"nvcc {options.toolkit.version} refuses the host compiler ({refusal[1]}); "
            "load another, or name it in CC and CXX"
        )
    _refuse_characters(SHIMS, EXPANDED_BY_NVCC, "install gpt2prof in a folder without it")
    for included in options.include:
        _refuse_characters(included, EXPANDED_BY_NVCC, "rename that folder of [build] include")


def _compile(result: Build, options: BuildOptions, lock: int) -> None:
    include = [f"-I{folder}" for folder in (result.staged, SHIMS, *options.include)]
    search = [f"-I{result.staged / path}" for path in result.sources.search]
    compilation = Compilation(
        result.staged / "gpt2prof_shim.cu",
        options.toolkit,
        options.arch,
        shared_flags=[*options.flags, "-isystem", str(options.toolkit.cublas_include), *include],
        variant_flags=[*result.sources.variant.flags, *search],
        lock=lock,
    )
    try:
        compiled, had_recipe = compilation.run(), True
    except NoRecipe:
        compiled = had_recipe = False
    printed = compilation.printed.decode(errors="replace")
    if not compiled:
        try:
            _rule_out_set_up(result.folder, options, printed, compilation.status)
        except WriteFailed:
            shutil.rmtree(result.folder, ignore_errors=True)
            raise
    if not had_recipe:
        ending = Ending(compilation.status, printed.strip().rpartition("\n")[2])
        raise InputError(f"PyTorch can't set up a build: it {ending.describe()}; see `gpt2prof doctor`")
    (result.folder / "build.log").write_bytes(compilation.printed)
    if compiled:
        (result.folder / "complete").touch()


def build(sources: Sources, options: BuildOptions, shim: str = "model") -> Build:
    """Compile `shims/<shim>.cu` at the root of the staged sources. An error gives a Build that is not ok."""
    folder = builds_dir() / _cache_key(sources, options, shim)
    with exclusive(folder.with_suffix(".lock")) as lock, writing(folder, reads_too=True):
        result = Build(sources, folder, options.flags_for(sources), cached=(folder / "complete").exists())
        if not result.cached:
            require_cuda_torch()
            require_host_compilers()
            # Starting afresh also clears the lock file that torch leaves behind when it is killed.
            shutil.rmtree(folder, ignore_errors=True)
            generated = {name: text.encode() for name, text in generated_files(shim, sources).items()}
            generated["gpt2prof_model.h"] = instrumented_model(sources, result.staged)
            with writing(folder):
                replace(sources, contents=sources.contents | generated).stage(result.staged)
            _compile(result, options, lock)
        return replace(result, printed=(folder / "build.log").read_bytes())


def build_all(
    variants: Sequence[Sources],
    options: BuildOptions,
    jobs: int | None = None,
    say: Say = lambda _: None,
    describe: Callable[[Build], str] = Build.describe,
) -> list[Build]:
    with counting(len(variants), "building", say) as finished:

        def build_one(sources: Sources) -> Build:
            result = build(sources, options)
            finished(describe(result))
            return result

        # The largest first, so that no core idles through a long last build.
        by_size = sorted(variants, key=lambda sources: -sources.size)
        workers = jobs or min(MOST_BUILDS, usable_cores())
        built = side_by_side([partial(build_one, sources) for sources in by_size], workers)
    by_identity = {id(result.sources): result for result in built}
    return [by_identity[id(sources)] for sources in variants]


def build_standalone(shim: str, options: BuildOptions) -> Build:
    """Build a shim that includes nobody's kernels."""
    return build(Sources(Variant(), {}, {}), BuildOptions(options.toolkit, options.arch), shim)
