"""Recognise enrolled people by their walk."""

__version__ = "0.1.0"
