"""Calls to a running server."""
