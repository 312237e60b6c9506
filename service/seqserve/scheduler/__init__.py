"""Each version's queue, and the worker processes that its jobs go to."""
