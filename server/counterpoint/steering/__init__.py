"""Rules, the plausible set and sampling: pure functions on float32 tensors, batched over requests."""
