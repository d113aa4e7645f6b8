"""What one process leaves on disk for the next."""
