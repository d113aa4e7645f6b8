"""`hexopt bench` and `hexopt tune`: all that times a model."""
