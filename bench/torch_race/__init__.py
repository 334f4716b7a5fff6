"""gg.torch beside torch, the usual int8 runtimes and llama.cpp: `python -m bench.torch_race`."""
