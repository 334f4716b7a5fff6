"""Another build of gg in this process, so that both can be timed on the same buffers."""

import importlib
import importlib.util
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import gg
import gg.cpu

# The loader shares libraries that have one name. A name of equal length can replace it in place.
_LIBRARY_PREFIX, _OTHER_PREFIX = "libgg_", "libzz_"


def _copy_with_renamed_libraries(package: Path, copy: Path) -> None:
    for path in package.rglob("*"):
        if path.is_file():
            data = path.read_bytes()
            if ".so" in path.suffixes:
                data = data.replace(_LIBRARY_PREFIX.encode(), _OTHER_PREFIX.encode())
            target = copy / str(path.relative_to(package)).replace(_LIBRARY_PREFIX, _OTHER_PREFIX)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)


def _take_gg_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == "gg"]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def _importing_gg_from(folder: str) -> Iterator[None]:
    ours = _take_gg_modules()
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)
        _take_gg_modules()
        sys.modules.update(ours)


def _load_compiled(package: Path, name: str) -> ModuleType:
    """Under a name of its own, since pybind11 gives back any loaded module of the same name."""
    spec = importlib.util.spec_from_file_location(
        f"other.{name}", next(package.glob(f"{name}.*.so"))
    )
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class OtherBuild:
    """The package that `pip install --target FOLDER` left in a folder."""

    def __init__(self, folder: Path) -> None:
        if not any((folder / "gg").glob("cpu.*.so")):
            raise ValueError(f"{folder} holds no built gg; make one with pip install --target")
        with tempfile.TemporaryDirectory() as copy, _importing_gg_from(copy):
            _copy_with_renamed_libraries(folder / "gg", Path(copy, "gg"))
            self._package = importlib.import_module("gg")
            if not Path(self._package.__path__[0]).samefile(Path(copy, "gg")):
                raise ValueError("an editable install of gg hides every other; install it plainly")
            sys.modules["gg.base"] = _load_compiled(Path(copy, "gg"), "base")
            self.cpu = _load_compiled(Path(copy, "gg"), "cpu")
            # Its compiled code imports Python helpers on first use, which must be its own.
            self.cpu.set_num_threads(1)
            self.cpu.cast(self._package.Quantized(bytes(34), "Q8_0"), "bf16")
        self._functions = {
            id(value): name for name, value in vars(gg.cpu).items() if callable(value)
        }

    def _counterpart(self, value: object) -> object:
        if value is gg.cpu:
            return self.cpu
        if isinstance(value, gg.Quantized):
            return self._package.Quantized(value.data, value.format)
        if isinstance(value, gg.cpu.Packed):
            return self.cpu.pack(self._counterpart(value.unpack()), compute=value.compute)
        if isinstance(value, list):
            return [self._counterpart(each) for each in value]
        return (
            getattr(self.cpu, self._functions[id(value)]) if id(value) in self._functions else value
        )

    def counterparts(self, names: Mapping[str, object]) -> dict[str, object]:
        """A call's names, with this build's functions and types in place of ours."""
        return {name: self._counterpart(value) for name, value in names.items()}
