"""The rotary embedding, from transformers' settings to llama.cpp's and back."""
