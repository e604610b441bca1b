"""The refusal guard's parts: what it learns from, what it learns, and how it knows a refusal."""
