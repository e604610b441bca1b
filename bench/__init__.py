"""Benchmarks. `make bench` runs them; docs/performance.md explains the figures."""
