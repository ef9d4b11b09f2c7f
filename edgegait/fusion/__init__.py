"""Joins a node's walks with a second camera's, and with faces."""
