"""Models to test on: `zoo` has the real ones, which `recipes` make, and `synthetic` has ones with random weights."""
