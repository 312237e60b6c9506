"""Compile the native operators beside this file: `python service/seqserve/runtimes/native/build.py`.

It needs only the standard library, since the package's build runs it.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SOURCES = Path(__file__).with_name("c")
# Left to choose where to fuse a product and a sum, a compiler could make a row's result depend on its place in a batch.
_FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-O2", "-ftree-vectorize"]
_FLAGS += ["-std=gnu11", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"]
_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_X86_PATHS = {"avx2": _AVX2, "avx512": [*_AVX2, *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl", "vnni"))]}


def library_file() -> Path:
    """Named for its sources, so that a library built from others is never loaded."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]"))))
    return _SOURCES.with_name(f"operators-{digest.hexdigest()[:12]}.so")


def compile_to(target: Path, flags: Sequence[str] = ()) -> None:
    """With `$CC`, or `cc`. Raises OSError if there is none, and CalledProcessError if it fails."""
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *flags]
    paths: dict[str, list[str]] = {"portable": []} | (_X86_PATHS if platform.machine() in ("x86_64", "amd64") else {})
    units = {name: [str(_SOURCES / "path.c"), f"-DPATH={name}", *own] for name, own in paths.items()}
    units |= {name: [str(_SOURCES / f"{name}.c")] for name in ("library", "operators")}
    with tempfile.TemporaryDirectory(dir=target.parent) as folder, ThreadPoolExecutor() as threads:
        objects = [f"{folder}/{name}.o" for name in units]
        commands = [[*compiler, "-c", *unit, "-o", out] for unit, out in zip(units.values(), objects, strict=True)]
        list(threads.map(subprocess.check_call, commands))
        subprocess.check_call([*compiler, "-shared", *objects, "-lm", "-o", f"{folder}/library"])
        Path(folder, "library").replace(target)


def build() -> Path:
    """Compile the library unless it is up to date, and remove older ones."""
    target = library_file()
    if not target.exists():
        compile_to(target)
    for other in set(target.parent.glob("operators-*.so")) - {target}:
        other.unlink()
    return target


if __name__ == "__main__":
    print(build())
