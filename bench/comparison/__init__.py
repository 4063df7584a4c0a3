"""The benchmarks that `bench/compare` runs for docs/reference/performance.md. Each group of cases has a module."""
