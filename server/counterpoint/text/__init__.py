"""A model's tokenizer and chat template, and the way from its tokens back to text."""
