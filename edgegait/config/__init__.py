"""Every setting, and how files and pushed layers are read into them."""
