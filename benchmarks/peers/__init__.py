"""The servers that benchmarks/serving.py compares seqserve with. Each speaks just enough of seqserve's HTTP API."""
