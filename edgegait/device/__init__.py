"""What makes a board a node: its card's config, its profile, and the doctor's checks."""
