"""Linear maps that stand in for objectives' adversaries: applying, fitting and storing them."""
