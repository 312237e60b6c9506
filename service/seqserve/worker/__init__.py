"""The worker process: it loads one version and steps its engine. It never sees text."""
