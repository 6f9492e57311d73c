"""One reader per kind of file. Each makes the events that the platform would have sent a bot."""
