"""What the benchmarks compare seqserve with: libraries in scripts, and the servers that someone would write."""
