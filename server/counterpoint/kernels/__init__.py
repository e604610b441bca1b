"""Paged attention and fused operations: a torch reference, and fast versions for CPUs and GPUs."""
