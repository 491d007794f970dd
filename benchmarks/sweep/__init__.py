"""Single operators and short chains, at sizes that models use."""
