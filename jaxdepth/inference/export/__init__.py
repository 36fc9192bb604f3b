"""Exporting a model to ONNX, StableHLO, safetensors or a `transformers` folder."""
