"""Runs engines side by side on a model, checks their results and times them."""
