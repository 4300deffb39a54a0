"""An export for ONNX Runtime GenAI: a folder with a genai_config.json."""
