"""gg.torch among threads and processes, and where torch isn't installed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from processes import linux_only, run_python


def test_the_core_loads_no_torch_and_gg_torch_says_how_to_get_it():
    printed = run_python("""
        import pydoc, sys, gg, gg.cpu, gg.checkpoint
        pydoc.render_doc(gg)
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            import gg.torch
        except ImportError as error:
            print(error)
    """)
    assert printed.startswith("gg.torch needs torch.")
    assert printed.endswith('pip install ".[torch]"')


@linux_only
def test_torchs_threads_do_the_work_also_in_a_forked_child():
    pytest.importorskip("torch")
    run_python("""
        import os, signal, sys, warnings
        import torch, gg.torch
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

        def threads():
            return len(os.listdir("/proc/self/task"))

        def most_new_threads(count):
            torch.set_num_threads(count)
            before = threads()
            assert torch.equal(model(x), expected)
            return threads() - before

        torch.set_num_threads(1)
        gg.cpu.set_num_threads(7)
        x, before = torch.randn(512, 512), threads()
        model = gg.torch.accelerate(torch.nn.Linear(512, 512))
        expected = model(x)
        assert threads() == before
        torch.set_num_threads(3)
        x.exp()
        assert most_new_threads(3) == 0
        assert "transformers" not in sys.modules

        if (child := os.fork()) == 0:
            signal.alarm(60)
            x.exp()  # torch's own operators would wait for the parent's team
            os._exit(0 if torch.equal(model(x), expected) else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert most_new_threads(3) >= 2

        options = {"collate_fn": lambda xs: model(xs[0]), "multiprocessing_context": "fork"}
        (result,) = torch.utils.data.DataLoader([x], num_workers=1, timeout=60, **options)
        assert torch.equal(result, expected)

        sys.modules["transformers"] = None
        try:
            gg.torch.load("model.gguf")
        except ImportError as error:
            assert "needs transformers" in str(error)
    """)


def test_python_threads_share_a_model():
    from torch_models import accelerated, batch, tiny, torch

    fast = accelerated(tiny("bert", "AutoModelForSequenceClassification"))
    batches = [batch((length, 3)) for length in range(4, 36)]
    expected = [fast(**inputs).logits for inputs in batches]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(lambda i: fast(**i).logits, batches), expected))


@pytest.mark.full
def test_a_pickle_opens_in_a_new_process(tmp_path):
    from torch_models import accelerated, batch, tiny, torch

    fast = accelerated(tiny("gpt2"))
    torch.save((fast, batch(), fast(**batch()).logits), tmp_path / "model.pt")
    code = """
        import torch
        model, inputs, expected = torch.load("model.pt", weights_only=False)
        assert torch.equal(model(**inputs).logits, expected)
    """
    run_python(code, cwd=tmp_path)
