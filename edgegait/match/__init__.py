"""Walks and enrolled templates to decisions."""
