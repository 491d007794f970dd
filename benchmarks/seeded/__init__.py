"""The suite of small models with seeded weights, which needs no download."""
