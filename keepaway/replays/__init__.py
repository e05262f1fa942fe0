"""Episode rendering: an HTML page, a single frame or a GIF."""
