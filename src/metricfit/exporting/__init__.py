"""A fitted table model as one ONNX file."""

import os

# The check of a file starts ONNX Runtime, which would otherwise report its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
