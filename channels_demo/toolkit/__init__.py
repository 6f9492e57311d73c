"""What the platforms share: reading events, Markdown, sending, files, HTTP and simulation."""
