"""Rendered people to fit the recogniser on. See docs/simulator.md."""
