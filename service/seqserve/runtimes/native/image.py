"""A model as the native operators run it: its packed weights and rewritten graphs, in memory that workers share.

The first worker of a version writes the image to a file that exists only in memory. The others find that file among
their siblings' open ones and map it. It is freed with the last of them, however they end, and needs no writable disk.
"""

import ctypes
import fcntl
import hashlib
import mmap
import os
import struct
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, Literal

import numpy as np
import psutil
from numpy.typing import NDArray

from seqserve.runtimes.native import Kernels

_HUGE_PAGE_BYTES, _MAP_FIXED, _MADV_COLLAPSE = 2 << 20, 0x10, 25

# How a graph is rewritten: as a fused form; or from `export/int8`, and as a step that ends in a top-k.
Kind = Literal["fused", "products", "ranked"]


class Image:
    def __init__(self, folder: Path, graphs: Mapping[str, Kind], kernels: Kernels) -> None:
        """`graphs` and `self.graphs` are by the names of their files."""
        stats = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
        files = [(name, each.st_dev, each.st_ino, each.st_size, each.st_ctime_ns) for name, each in stats]
        name = "seqserve-" + hashlib.sha256(repr((files, graphs, kernels.file, kernels.number)).encode()).hexdigest()
        file = _borrow(name) or _write(name, {folder / graph: kind for graph, kind in graphs.items()}, kernels)
        image = _map(file)
        weakref.finalize(image.base, file.close)  # until then, others can find it
        trailer = _trailer(len(graphs))
        self.weights, *rewritten, _ = np.split(image, np.cumsum(trailer.unpack(image[-trailer.size :].data)))
        self.graphs = {graph: each.tobytes() for graph, each in zip(graphs, rewritten, strict=True)}


def _trailer(graphs: int) -> struct.Struct:
    """An image ends with the sizes of its weights and of the graphs that follow them."""
    return struct.Struct(f"<{1 + graphs}q")


def _map(file: BinaryIO) -> NDArray[np.uint8]:
    """In huge pages where Linux can make them: a lone row then reads its weights a quarter faster.

    They need an aligned address, which Python's mmap cannot ask for, so the file is laid over a part of a larger map.
    """
    size = os.fstat(file.fileno()).st_size
    if sys.platform != "linux":
        return np.memmap(file, mode="r")
    space = np.frombuffer(mmap.mmap(-1, size + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
    image = space[-space.ctypes.data % _HUGE_PAGE_BYTES :][:size]
    libc, place = ctypes.CDLL(None, use_errno=True), (ctypes.c_void_p(image.ctypes.data), ctypes.c_size_t(size))
    libc.mmap.restype = ctypes.c_ssize_t
    if libc.mmap(*place, mmap.PROT_READ, mmap.MAP_PRIVATE | _MAP_FIXED, file.fileno(), ctypes.c_int64(0)) == -1:
        raise OSError(ctypes.get_errno(), "the packed weights cannot be mapped")
    libc.madvise(*place, _MADV_COLLAPSE)  # before Linux 6.1 this fails, which costs only the speed
    return image


def _borrow(name: str) -> BinaryIO | None:
    """A sibling's image, if it is sealed, which says that it is whole."""
    for link in _files_of_siblings():
        with suppress(OSError):  # closed meanwhile
            if str(link.readlink()) == f"/memfd:{name} (deleted)":
                file = link.open("rb")
                if fcntl.fcntl(file, fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE:
                    return file
                file.close()
    return None


def _files_of_siblings() -> Iterator[Path]:
    parent = psutil.Process().parent()
    for sibling in parent.children() if parent else ():
        with suppress(OSError):  # it has ended, or this is not Linux
            yield from Path(f"/proc/{sibling.pid}/fd").iterdir()


def _write(name: str, files: Mapping[Path, Kind], kernels: Kernels) -> BinaryIO:
    from seqserve.runtimes.native import products, rewrite  # onnx, which the other workers never import

    packer = rewrite.Packer(kernels)
    graphs = [
        rewrite.rewrite(file, kernels, packer)
        if kind == "fused"
        else products.rewrite(file, kernels, packer, ranks=kind == "ranked")
        for file, kind in files.items()
    ]
    can_share = sys.platform == "linux" and hasattr(os, "memfd_create")
    file = os.fdopen(os.memfd_create(name, os.MFD_ALLOW_SEALING), "w+b") if can_share else TemporaryFile()  # noqa: SIM115
    file.seek(packer.size)
    file.writelines([*graphs, _trailer(len(graphs)).pack(packer.size, *map(len, graphs))])
    file.flush()
    packer.write(np.memmap(file, np.uint8, "r+")[: packer.size])
    if can_share:
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    return file
