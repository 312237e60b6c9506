"""The server process: which models run, and how a request reaches their workers."""
