"""One matrix on many machines: shards, and the GitHub Actions jobs that run them."""
