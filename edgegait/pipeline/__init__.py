"""Frames to events and alerts, and walks to enrolments. Nothing here has a thread, a clock or a socket."""
