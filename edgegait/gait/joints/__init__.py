"""Hips, knees and ankles from silhouettes, and their angles from any view (Goffredo and others, 2010)."""
