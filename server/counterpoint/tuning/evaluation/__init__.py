"""`counterpoint evaluate`: sweep the weights, score the replies, and report the fronts."""
