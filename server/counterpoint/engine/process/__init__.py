"""The engine's own process, which keeps a step's Python off the HTTP process's GIL."""
