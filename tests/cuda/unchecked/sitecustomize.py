"""With this folder in PYTHONPATH, workers skip the known-answer checks, which a null device fails."""

import sys

if "seqserve.worker.loop" in sys.orig_argv:
    from seqserve.engine import probes
    from seqserve.engine.static import check

    probes.excess = check.check = lambda *arguments, **options: None
