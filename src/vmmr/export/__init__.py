"""Export models to ONNX, optionally with int8 quantisation."""
