"""What llama.cpp expects of a GGUF file, and how its own tools choose."""
