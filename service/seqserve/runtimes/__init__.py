"""Open a graph, run it, and own its device memory."""
