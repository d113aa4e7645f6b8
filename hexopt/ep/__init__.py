"""ONNX Runtime's side: partitions, programs, devices and the C bridge."""
