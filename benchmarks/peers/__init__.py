"""What the benchmarks compare seqserve with. Each server here speaks just enough of seqserve's HTTP API."""
