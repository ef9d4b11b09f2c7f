"""What a fixed camera learns of itself from those who pass."""
