"""Tracks to walks."""
