"""Build the null device: libraries with the names and symbols of CUDA's, and no GPU behind them.

`python tests/cuda/build.py FOLDER` prints the LD_PRELOAD that puts them in use. It needs gcc, g++ and nm, and reads
the libraries and headers that the `gpu` extra and nvidia-cuda-crt install.
"""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pynvml

SOURCES = Path(__file__).with_name("device")
RUNTIME, DRIVER, NVML = "libcudart.so.13", "libcuda.so.1", "libnvidia-ml.so.1"
LIBRARIES = [RUNTIME, "libcublasLt.so.13", "libcublas.so.13", "libcudnn.so.9", DRIVER, NVML]

# What a function does that libraries.c does not define: the first pattern that matches its name.
_DEFAULTS = {
    r"(cublas|cudnn)\w*Create\w*": "create",
    r"cublas\w*[gG]e(mm|mv|am)\w*": "product",
    r"cudnnBackendExecute|cudnn(?!Get|Find)\w*Forward\w*": "forward",
    r".*": "succeed",
}


def preload(folder: Path) -> str:
    return ":".join(str(folder.resolve() / name) for name in LIBRARIES)


def real_library(name: str) -> Path:
    return next(_nvidia().glob(f"*/lib/{name}"))


def build(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    written = (SOURCES / "libraries.c").read_text()
    defined = set(re.findall(r"^\w+ ((?:cu|nvml)\w+)\(", written, re.MULTILINE))
    major, minor, patch = map(int, version("nvidia-cudnn-cu13").split(".")[:3])
    for name in LIBRARIES:
        functions = _functions(name)
        aliases = [
            f'long {each}() __attribute__((weak, alias("{_default(each)}")));' for each in sorted(functions - defined)
        ]
        source, exports = folder / f"{name}.c", folder / f"{name}.map"
        source.write_text("\n".join([written, *aliases, ""]))
        # The driver's symbols have no version, and those of the others have their library's name.
        listed = "; ".join(sorted(functions | {"null_enqueue"}))
        exports.write_text(f"{'' if name in (DRIVER, NVML) else name} {{ global: {listed}; local: *; }};")
        rest = [*SOURCES.glob("*.cpp"), "-lstdc++"] if name == RUNTIME else [folder.resolve() / RUNTIME]
        flags = ["-shared", "-fPIC", "-O1", "-w", f"-DCUDNN_VERSION={10000 * major + 100 * minor + patch}"]
        flags += [f"-I{_nvidia()}/cu13/include", f"-Wl,-soname,{name},--version-script={exports}"]
        subprocess.run(["gcc", *flags, source, *rest, "-o", folder / name], check=True)


def _default(function: str) -> str:
    return next(default for pattern, default in _DEFAULTS.items() if re.fullmatch(pattern, function))


def _functions(library: str) -> set[str]:
    if library == NVML:  # what its Python binding calls, and the older versions of those, which torch does
        names = re.findall(r'FunctionPointer\("(nvml\w+)"', Path(pynvml.__file__).read_text())
        return {*names, *(re.sub(r"_v\d$", "", name) for name in names), "nvmlInit", "nvmlInit_v2"}
    if library == DRIVER:  # no wheel has the driver, but its header names all that it exports
        return set(
            re.findall(r"\bcu[A-Z]\w+(?=\()|\bcu[A-Z]\w+_v\d\b", (_nvidia() / "cu13/include/cuda.h").read_text())
        )
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", real_library(library)], text=True)
    return set(re.findall(r" T ((?:__)?cu\w+)", listing))


def _nvidia() -> Path:
    import nvidia

    return Path(nvidia.__path__[0])


if __name__ == "__main__":
    build(Path(sys.argv[1]))
    print(preload(Path(sys.argv[1])))
