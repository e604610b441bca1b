"""HTTP: access, limits, routes, errors and metrics."""
