"""Builds the native engine: the runtime once, and the kernels once for each instruction set.

Environment:
    GRENADE_WERROR=1          warnings are errors
    GRENADE_SANITIZE=address  AddressSanitizer and UBSan (or any list that -fsanitize takes)
    GRENADE_EMULATE_AVX512=1  the 512-bit kernels run on AVX2, to test them without the hardware
    GRENADE_WINDOWS=folder    builds for the Windows Python in that folder, with MinGW as CXX
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

COMPILER = shlex.split(os.environ.get("CXX", "c++"))
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
EMULATE_AVX512 = bool(os.environ.get("GRENADE_EMULATE_AVX512"))

IS_ON_X86 = platform.machine().lower() in {"x86_64", "amd64"}

# On Windows the compiler is MinGW's GCC, as MSVC has no vector extensions.
WINDOWS = os.environ.get("GRENADE_WINDOWS") or (sys.base_prefix if sys.platform == "win32" else "")

# Reading these takes a third of the build, so GCC is given them precompiled.
HEAVY_HEADERS = {
    "python": ["pybind11/numpy.h"],
    "kernels": ["algorithm", "array", "cmath", "string_view", *["immintrin.h"] * IS_ON_X86],
}


@cache
def is_clang() -> bool:
    version = subprocess.run([*COMPILER, "--version"], capture_output=True, text=True).stdout
    return "clang" in version


def sanitizer_flags() -> list[str]:
    checks = os.environ.get("GRENADE_SANITIZE")
    if not checks:
        return []
    checks = "address,undefined" if checks == "address" else checks
    return [f"-fsanitize={checks}", "-fno-sanitize-recover=all", "-DGRENADE_SANITIZE", "-O1", "-g1"]


def common_flags() -> list[str]:
    flags = ["-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", "-pthread", "-Icpp"]
    # Fusing is spelled out in the source, so that a formula rounds the same wherever it appears.
    flags += ["-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra", "-Wno-psabi"]
    # GCC cannot align Windows's stack for wide vectors, but spills them as if it could.
    flags += ["-Wa,-muse-unaligned-vector-move", "-DMS_WIN64"] if WINDOWS else []
    flags += ["-Werror"] if os.environ.get("GRENADE_WERROR") else []
    flags += ["-DGRENADE_EMULATE_AVX512"] if EMULATE_AVX512 else []
    return flags + sanitizer_flags() + shlex.split(os.environ.get("CXXFLAGS", ""))


def kernel_flags() -> list[str]:
    """These checks would force every register tile into memory, and take ten times as long to
    compile. The bounds of every access are still checked."""
    if os.environ.get("GRENADE_SANITIZE") != "address":
        return []
    spared = [
        "-fno-sanitize-address-use-after-scope",
        "-fno-sanitize=null,alignment,object-size,vptr",
    ]
    return [*spared, "--param=asan-instrumentation-with-call-threshold=0"]


def instruction_sets() -> list[tuple[str, int, list[str]]]:
    """Name, vector bytes and flags. The narrowest comes first: where two builds hold the same
    standard-library function, the linker keeps the first, which every processor can then run."""
    if IS_ON_X86:
        widest = AVX2 if EMULATE_AVX512 else AVX512
        return [("baseline", 16, []), ("avx2", 32, AVX2), ("avx512", 64, widest)]
    # On Arm, GCC's first scheduling pass makes the register tiles spill.
    return [("baseline", 16, [] if is_clang() else ["-fno-schedule-insns"])]


@dataclass(frozen=True)
class Unit:
    """One source file under one set of flags."""

    source: Path
    flags: list[str]
    directory: Path

    @property
    def part(self) -> str:
        """The folder of cpp/ that holds the source."""
        return self.source.parts[1]

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join([*COMPILER, *self.flags]).encode()).hexdigest()[:10]

    @property
    def object(self) -> Path:
        name = "-".join(self.source.with_suffix("").parts[1:])
        return self.directory / f"{name}-{self.digest}.o"

    def is_stale(self) -> bool:
        try:
            rule = self.object.with_suffix(".d").read_text().replace("\\\n", " ")
            built = self.object.stat().st_mtime
            return any(Path(path).stat().st_mtime > built for path in shlex.split(rule)[1:])
        except FileNotFoundError:
            return True

    def precompile(self, folder: Path) -> list[str]:
        """Returns the flags that use the headers, for any unit with the same digest."""
        header = folder / f"{self.digest}.hpp"
        names = HEAVY_HEADERS[self.part]
        header.write_text("".join(f"#include <{name}>\n" for name in names))
        subprocess.run([*COMPILER, *self.flags, str(header), "-o", f"{header}.gch"], check=True)
        return ["-include", str(header)]

    def compile(self, headers: list[str]) -> None:
        print(f"compiling {self.source}\n", end="", flush=True)
        command = [*COMPILER, *self.flags, *headers, "-MMD", "-c", str(self.source)]
        subprocess.run([*command, "-o", str(self.object)], check=True)


def compile_all(stale: list[Unit]) -> None:
    counts = Counter(unit.digest for unit in stale if unit.part in HEAVY_HEADERS)
    shared = {unit.digest: unit for unit in stale if counts[unit.digest] > 2 and not is_clang()}
    with TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        flags = pool.map(lambda unit: unit.precompile(Path(folder)), shared.values())
        headers = dict(zip(shared, flags, strict=True))
        list(pool.map(lambda unit: unit.compile(headers.get(unit.digest, [])), stale))


def units(directory: Path) -> list[Unit]:
    def of(folder: str, flags: list[str]) -> list[Unit]:
        sources = sorted(Path("cpp", folder).rglob("*.cpp"))
        return [Unit(source, common_flags() + flags, directory) for source in sources]

    of_python = str(Path(WINDOWS, "include")) if WINDOWS else sysconfig.get_path("include")
    headers = ["-isystem", pybind11.get_include(), "-isystem", of_python]
    found = of("python", headers) + of("runtime", [])
    for name, vector_bytes, flags in instruction_sets():
        defines = [f"-DGRENADE_ISA={name}", f"-DGRENADE_VECTOR_BYTES={vector_bytes}"]
        found += of("kernels", defines + flags + kernel_flags())
    return found


def link_flags() -> list[str]:
    if WINDOWS:  # static, so that the engine needs no DLL of the compiler's
        (python,) = Path(WINDOWS).glob("python3??.dll")
        return ["-shared", "-static", "-s", str(python)]
    if platform.system() == "Darwin":
        return ["-bundle", "-undefined", "dynamic_lookup"]
    return ["-shared"]


class BuildEngine(build_ext):
    """setuptools compiles each source once, serially and every time; the engine needs otherwise."""

    def get_ext_filename(self, fullname: str) -> str:
        if WINDOWS:
            return os.path.join(*fullname.split(".")) + ".pyd"
        return str(super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]

    def build_extension(self, extension: Extension) -> None:
        if not shutil.which(COMPILER[0]):
            sys.exit(
                f"There is no compiler named {COMPILER[0]}. Install one of grenade's wheels, or"
                " name GCC or Clang in the variable CXX."
            )
        directory = Path(self.build_temp)
        directory.mkdir(parents=True, exist_ok=True)
        everything = units(directory)
        compile_all([unit for unit in everything if unit.is_stale()])
        library = Path(self.get_ext_fullpath(extension.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        objects = [str(unit.object) for unit in everything]
        flags = [*link_flags(), *sanitizer_flags(), *shlex.split(os.environ.get("LDFLAGS", ""))]
        subprocess.run([*COMPILER, *objects, "-pthread", *flags, "-o", str(library)], check=True)


setup(
    ext_modules=[Extension("grenade._native", sources=[])],
    cmdclass={"build_ext": BuildEngine},
)
