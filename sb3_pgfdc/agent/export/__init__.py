"""Export of a trained agent as one ONNX file."""
