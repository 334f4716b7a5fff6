"""Runs the manual's Python examples. Those of one page share a namespace and an empty folder."""

import importlib.util
import re
from pathlib import Path

import pytest

from processes import run_python

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL_MODULES = ["torch", "jax", "dask", "distributed", "zarr", "safetensors", "gguf"]
DOWNLOADERS = ["transformers", "sentence_transformers"]
QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1", "HF_HUB_VERBOSITY": "error"}


def examples(page):
    """Each block, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


def imports(example, module):
    return re.search(rf"^\s*(import|from) {module}\b", example, re.MULTILINE)


def is_slow(example):
    return (
        any(imports(example, name) for name in ("jax", *DOWNLOADERS)) or "LocalCluster" in example
    )


def cases():
    for page in PAGES:
        blocks = list(examples(page))
        quick = [block for block in blocks if not is_slow(block)]
        if quick:
            yield pytest.param(page, quick, id=page.name)
        if quick != blocks:
            yield pytest.param(page, blocks, id=f"{page.name}-whole", marks=pytest.mark.full)


@pytest.mark.parametrize(("page", "blocks"), list(cases()))
def test_the_examples_run(page, blocks, tmp_path):
    missing = [
        module
        for module in (*OPTIONAL_MODULES, *DOWNLOADERS)
        if any(imports(block, module) for block in blocks) and not importlib.util.find_spec(module)
    ]
    runnable = [block for block in blocks if not any(imports(block, name) for name in missing)]
    code = f"for _block in {runnable!r}: exec(compile(_block, {str(page)!r}, 'exec'))"
    run_python(code, cwd=tmp_path, **QUIET)
    if missing:
        pytest.skip(f"could not import {', '.join(missing)}; the other examples ran")


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def is_broken(file, anchor):
        target = page.parent / (file or page.name)
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if is_broken(*link)] == []
