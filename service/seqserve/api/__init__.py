"""The protocols. Each handler parses a request, calls `Inference` and writes its reply."""

import os

# gRPC reads these when it is imported. Its own lines are not JSON, and a worker never uses it after the fork.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
