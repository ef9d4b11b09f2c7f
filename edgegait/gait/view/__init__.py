"""How a walk lies before the camera, and how it would look from elsewhere (Kale's thesis, chapter 5)."""
