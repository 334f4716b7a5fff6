"""Importance matrices, written by the gguf package as llama-imatrix writes them."""

import numpy as np
from model_makers import save_gguf


def save_importance(path, entries, dataset="en"):
    """`entries` maps a name to the count and the sums of each of its matrices."""
    tensors = {}
    for name, (counts, sums) in entries.items():
        tensors[f"{name}.in_sum2"] = np.float32(sums).reshape(len(counts), -1)
        tensors[f"{name}.counts"] = np.float32(counts).reshape(-1, 1)

    def describe(writer):
        writer.add_type("imatrix")
        writer.add_array("imatrix.datasets", [dataset])
        writer.add_uint32("imatrix.chunk_count", 5)
        writer.add_uint32("imatrix.chunk_size", 512)

    return save_gguf(path, tensors, describe)


def save_even_importance(path, tensors):
    """One that fits these tensors, and weighs all their columns alike."""
    experts = {name: int(np.prod(values.shape[:-2])) for name, values in tensors.items()}
    entries = {n: ([1] * experts[n], np.ones(experts[n] * t.shape[-1])) for n, t in tensors.items()}
    return save_importance(path, entries)
