"""gg beside its peers. `python -m bench --help` starts here.

To add rows, write a module in bench/rows. It is found by itself, and needs:

- a docstring, which opens its page of tables, bench/results/MODULE.md;
- `rows()`, which yields each `Row` without making an array or importing a peer;
- `SECTIONS`, with a `Section` for each group: the part of a row's id before the first slash.

A row's entries answer a `Problem`, each through its library's module in bench/peers or through
a `spell` function of its own. bench/harness/contest.py defines these words. Then:

    python -m bench kernels '^GROUP/' --json bench/results/CPU.jsonl
    python -m bench report

To add a peer, list it in `LIBRARIES` and in the `bench` extra of pyproject.toml. A race that needs
processes or models of its own is a module in bench/models, and a line in `COMMANDS`.
"""
