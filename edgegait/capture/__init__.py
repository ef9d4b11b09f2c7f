"""Timestamped frames from cameras, videos and image folders."""
