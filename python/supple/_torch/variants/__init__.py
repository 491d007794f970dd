"""The graphs that a model has at different sizes, and the conditions that choose between them."""
