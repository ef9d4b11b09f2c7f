"""The whole system in one process, on rendered walkers."""
