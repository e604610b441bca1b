"""Rewards, data sets and prompt crafting. These need the `tuning` extra, which serving does not."""
