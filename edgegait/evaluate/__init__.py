"""Measures and fits recognisers on walks whose people are known."""
