"""Which nodes of a session run on the device, and what the optimizer makes of them there."""
