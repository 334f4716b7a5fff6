"""gg beside its peers. `python -m bench --help` starts here; docs/performance.md has the method."""
