"""`counterpoint craft`: write prompt pairs, try them, and keep the best."""
