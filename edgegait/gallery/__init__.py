"""Enrolled people, their walks, and the events that wait for the broker, in one SQLite file."""
