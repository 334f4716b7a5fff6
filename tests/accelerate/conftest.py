import pytest


@pytest.fixture
def calls(monkeypatch):
    """`calls(name)` is a list that gets the arguments of each call of gg.cpu's function."""
    from gg import cpu

    def watch(name):
        seen, function = [], getattr(cpu, name)

        def watched(*args, **kwargs):
            seen.append(args)
            return function(*args, **kwargs)

        monkeypatch.setattr(cpu, name, watched)
        return seen

    return watch
