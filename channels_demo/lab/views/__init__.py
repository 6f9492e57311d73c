"""Static views: HTML and plain text that a stored notebook keeps."""
