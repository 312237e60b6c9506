"""The Python API: one set of methods, over a store in this program or over a server."""
