"""From a checkpoint to a transformers model on its device, and the hooks that we put into it."""
