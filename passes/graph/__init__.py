"""Reading, building, rewriting and running ONNX graphs, and hilt's own ops."""
