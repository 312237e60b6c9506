import os
import subprocess
import sys
from pathlib import Path

import pytest

from seqserve.runtimes.native import build
from tests.support.checkpoints import cached

# Built so, the portable path has AVX-512's shapes, which are then tested on any processor.
FLAGS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DPORTABLE_LANES=16", "-DINLINE=static"]
SCRIPT = """
import sys, pytest
from seqserve.runtimes import native
native.library_file = lambda: sys.argv[1]
sys.exit(pytest.main(["-qs", "-p", "no:cacheprovider", sys.argv[2]]))
"""


@pytest.mark.deployment
def test_the_operators_pass_under_the_address_and_undefined_behaviour_sanitizers():
    folder = cached(f"sanitized-{build.library_file().stem}", lambda to: build.compile_to(to / "library.so", FLAGS))
    ask = [["cc", f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so.6")]
    preloaded = " ".join(subprocess.check_output(command, text=True).strip() for command in ask)
    command = [sys.executable, "-c", SCRIPT, folder / "library.so", Path(__file__).with_name("test_operators.py")]
    environment = os.environ | {"LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:5000]
