"""A fitted table model as one ONNX file."""
