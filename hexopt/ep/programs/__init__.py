"""From a partition to its launches, its shape program and its pool. None of it needs a device."""
