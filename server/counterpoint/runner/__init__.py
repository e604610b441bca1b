"""From a step to hidden states."""
