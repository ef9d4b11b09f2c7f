"""Rendered footage of people and of what is none, to train and test the person classifier."""
