"""The model zoo: real models to fetch, and their architectures with random weights, which need no download."""
