"""hexopt: an ONNX graph optimizer and a GPU execution provider for ONNX Runtime."""
