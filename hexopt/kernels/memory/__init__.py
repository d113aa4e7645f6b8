"""What the offsets of loads and stores say about memory: vectors, sectors, footprints and places."""
