"""Every task through every interface, beside its fastest peer. See `python -m benchmarks.tasks --help`."""
