"""TFLite files: float ones are imported, and quantized ones are deployed without lowering."""
