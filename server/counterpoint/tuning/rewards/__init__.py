"""Ways to score a reply."""
