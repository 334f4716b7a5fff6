"""The bytes of safetensors and GGUF files: headers, values and layouts."""
