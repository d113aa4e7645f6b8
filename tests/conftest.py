import os

# Device tests run on the simulator unless the caller names a GPU.
os.environ.setdefault("HEXOPT_DEVICE", "sim")
