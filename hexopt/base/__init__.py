"""Options and errors."""
