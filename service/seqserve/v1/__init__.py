"""gRPC stubs, which `protos/generate.py` writes from `protos/seqserve/v1`."""
