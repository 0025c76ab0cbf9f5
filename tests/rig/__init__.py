"""Real servers and small builders that the tests and the benchmarks share."""
