"""Tools on real models: through agent libraries, and whether steering changes a call."""
