"""What the tests and the benchmarks share: models, servers, requests and the oracle."""
