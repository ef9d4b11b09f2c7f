"""A node's side of the broker."""
