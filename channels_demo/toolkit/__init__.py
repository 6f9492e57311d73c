"""What every platform shares: Markdown, sending, a simulator's base and its clock."""
