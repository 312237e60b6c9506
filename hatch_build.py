"""Builds the native operators with the package. Where that fails the package is still whole, on stock operators."""

import runpy
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeOperators(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = runpy.run_path(str(Path(self.root, "service/seqserve/runtimes/native/build.py")))["build"]
        try:
            library = build()
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The native operators were not built, so models will run slower: {error}")
            return
        if version != "editable":
            # The library does not use Python's C API, so one wheel serves every Python on this platform.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
            build_data["artifacts"].append(library.relative_to(self.root).as_posix())
