"""Linear maps that stand in for objectives' adversaries: fitting, storing and loading them."""
