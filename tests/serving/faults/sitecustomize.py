"""Faults for real workers. Python imports this file at start-up when its folder is in PYTHONPATH.

A job with the seed `CRASH` makes its worker segfault. Files in the folder that FAULTS names do the rest: while `slow`
exists every step takes 50 ms, while `hold` exists no model finishes loading, while `refuse` exists none can load, and
while `fragile` exists a version's first worker segfaults as it loads.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

CRASH = 666

if "seqserve.worker.loop" in sys.orig_argv:
    from seqserve.engine.dynamic.continuous import ContinuousEngine
    from seqserve.worker import loading

    switches = Path(os.environ["FAULTS"])
    add, step, load = ContinuousEngine.add, ContinuousEngine.step, loading.load

    def crashing_add(self, job):
        if getattr(job, "seed", None) == CRASH:
            ctypes.string_at(0)
        add(self, job)

    def slow_step(self, alone):
        if (switches / "slow").exists():
            time.sleep(0.05)
        return step(self, alone)

    def faulty_load(request):
        while (switches / "hold").exists():
            time.sleep(0.02)
        if (switches / "refuse").exists():
            raise OSError("the volume is away")
        if (switches / "fragile").exists() and not request.crashes:
            ctypes.string_at(0)
        return load(request)

    ContinuousEngine.add, ContinuousEngine.step, loading.load = crashing_add, slow_step, faulty_load
