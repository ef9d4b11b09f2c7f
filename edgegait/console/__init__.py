"""`edgegait console`: pages in the browser, for a fleet that it reaches only through the broker."""
