"""Faults for real workers. Python imports this file at start-up when its folder is in PYTHONPATH.

A job with the seed `CRASH` makes its worker segfault. Files in the folder that FAULTS names do the rest: while `slow`
exists every step takes 50 ms, while `hold` exists no model finishes loading, while `refuse` exists none can load, while
`fragile` exists a version's first worker segfaults as it loads, and while `stuck` exists the windows of a long
recording are encoded aside and never end.
"""

import ctypes
import os
import sys
import threading
import time
from pathlib import Path

CRASH = 666

if "seqserve.worker.loop" in sys.orig_argv:
    from seqserve.engine import sources
    from seqserve.engine.dynamic import continuous, decoder, paged_kv_cache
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

    def stuck_inputs(*arguments):
        while threading.current_thread() is not threading.main_thread() and (switches / "stuck").exists():
            time.sleep(0.02)
        return sources.encoder_inputs(*arguments)

    ContinuousEngine.add, ContinuousEngine.step, loading.load = crashing_add, slow_step, faulty_load
    if (switches / "stuck").exists():
        continuous._MAX_ENCODE_TOKENS = 50  # a tiny model's window has 100 positions
        paged_kv_cache.encoder_inputs = decoder.encoder_inputs = stuck_inputs
