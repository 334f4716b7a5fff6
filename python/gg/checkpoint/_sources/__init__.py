"""Tensors as streams of values: stored, decoded or rearranged."""
