"""Results that appear whole or not at all, and `save`."""
