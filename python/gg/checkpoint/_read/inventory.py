"""Sort everything under a model folder: to convert, to copy, or to leave out."""

import os
import re
from pathlib import Path

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import blame, check_limit, quoted, some_of
from gg.checkpoint._formats import detect
from gg.checkpoint._read import folders, loaders
from gg.checkpoint._read.shards import Weights, read_weights

# Three times the largest tokenizers. Anything larger is weights or data under some other name.
_MAX_SIDE_FILE_BYTES = 100 * 2**20
# Other hidden files are the user's own, and may hold secrets.
_HIDDEN_FILES_OF_HUBS = (".gitattributes",)
# What libraries load a model from, besides its weights.
_MODEL_FILE = re.compile(
    r"(.*config.*|model_index|modular_model_index|modules|params|tekken|tokenizer|vocab"
    r"|added_tokens|special_tokens_map|chat_template)\.json"
    r"|(vocab|merges)\.txt|.*\.(jinja|model|spm|tiktoken)|tokenizer\.model\.v\d+"
)


class Contents:
    """Paths are relative to `root`. `index` is a shard index there that the user named."""

    def __init__(self, root: Path, index: Path | None = None) -> None:
        self.checkpoints: list[Weights] = []
        self.configs: list[Path] = []  # those beside a checkpoint
        self.copied: list[Path] = []
        self.left_out: list[Path] = []
        self.warnings: list[str] = []
        self._root = root
        self._claimed: set[Path] = set()  # the checkpoints' files, and the folders above them
        self._formats_under: dict[Path, set[str]] = {}
        self._folder_count = 0
        self._real_root = Path(os.path.realpath(root))
        self._outward_links: list[str] = []

        names = sorted(os.listdir(root))
        # A model in parts is one of them too, if it has a configuration, or else has no weights.
        in_parts = bool(loaders.part_lists(names))
        is_part = in_parts and folders.named(names, folders.CONFIG) is not None
        needs = loaders.needs(root, names, is_part=is_part, given=index)
        if not needs.checkpoints and not in_parts:
            needs = needs._replace(checkpoints=[folders.find_weights(root)])
        self._add_folder(root, names, needs, [os.path.realpath(root)])
        if not self.checkpoints:
            folders.find_weights(root)  # which says why
        if self._outward_links:
            self.warnings.append(
                f"links that lead out of the source, or to its hidden files, are left out: "
                f"{some_of(self._outward_links)}. Copy what you want of them by hand"
            )

    def _place(self, path: Path) -> Path:
        return path.relative_to(self._root)

    def _shown(self, path: Path) -> str:
        return quoted(self._place(path).as_posix())

    def _add_folder(
        self, folder: Path, names: list[str], needs: loaders.Needs, trail: list[str]
    ) -> None:
        """`trail` has the real paths of the folders from the root to this one."""
        for path in needs.checkpoints:
            if path not in self._claimed:
                self._add_checkpoint(read_weights(path))
        self._check_rivals(folder, names, needs)
        config = folders.named(names, folders.CONFIG) if needs.checkpoints else None
        parts = self._parts(folder, names)
        unconverted = {name for name in needs.other_formats if (folder / name).is_file()}
        if unconverted:
            places = sorted(self._place(folder / name).as_posix() for name in unconverted)
            self.warnings.append(
                f"weights that the model needs are not safetensors, so they are copied and keep "
                f"their type: {some_of(places)}"
            )

        for name in names:
            path = folder / name
            if path.is_dir():
                self._add_subfolder(path, name.lower() in parts, trail)
            elif path in self._claimed:
                continue
            elif name == config:
                self.configs.append(self._place(path))
            elif name in unconverted or (_is_side_file(path) and self._may_follow(path)):
                self._add_copy(path)
            else:
                self.left_out.append(self._place(path))

    def _add_subfolder(self, folder: Path, is_part: bool, trail: list[str]) -> None:
        self._folder_count += 1
        with blame(self._root):
            check_limit("subfolders", self._folder_count, limits.MAX_FOLDERS)
            check_limit("levels of subfolders", len(trail), limits.MAX_FOLDER_DEPTH)
        real = os.path.join(trail[-1], folder.name)
        # A link to a folder above would bring in the model again, and all its neighbours.
        leads_up = False
        if folder.is_symlink():
            real = os.path.realpath(folder)
            leads_up = any(Path(above).is_relative_to(real) for above in trail)
        if folder.name.startswith(".") or leads_up:
            self.left_out.append(self._place(folder))
            return

        names = sorted(os.listdir(folder))
        is_own = is_part or folder in self._claimed or _holds_model(names)
        if not is_own and not self._may_follow(folder):
            self.left_out.append(self._place(folder))
            return
        unclaimed = [name for name in names if folder / name not in self._claimed]
        if folder in self._claimed and not is_part:  # it holds the shards of an index above
            needs = loaders.Needs([], [], has_model=True)
        else:
            needs = loaders.needs(folder, unclaimed, is_part=is_part)
            if not (needs.checkpoints or is_part) and self._is_dispensable(folder, names, trail):
                self.left_out.append(self._place(folder))
                return
        self._add_folder(folder, names, needs, [*trail, real])

    def _may_follow(self, path: Path) -> bool:
        """Whether a path leads to something of the model's. A link may lead to any secret."""
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._real_root):
            inside = real.relative_to(self._real_root).parts
            if not any(map(_is_hidden, inside)) or inside[:2] == (".git", "annex"):
                return True
        if path.is_file() and (_MODEL_FILE.fullmatch(path.name.lower()) or _is_hub_blob(real)):
            return True
        self._outward_links.append(self._place(path).as_posix())
        return False

    def _add_checkpoint(self, weights: Weights) -> None:
        self.checkpoints.append(weights)
        for path in (weights.path, *(file.path for file in weights.files)):
            while path != self._root and path not in self._claimed:
                self._claimed.add(path)
                path = path.parent

    def _add_copy(self, path: Path) -> None:
        self.copied.append(self._place(path))
        if pointer := detect.pointer_at(path):
            self.warnings.append(f"{self._shown(path)} is {pointer}, and convert again")

    def _check_rivals(self, folder: Path, names: list[str], needs: loaders.Needs) -> None:
        """Look at the safetensors files beside those that were chosen."""
        orphans = [name for name in folders.shards(names) if folder / name not in self._claimed]
        if orphans and not needs.has_model:
            raise folders.index_is_missing(folder, orphans[0])
        for stem in (folders.TRANSFORMERS, folders.DIFFUSERS, folders.PEFT):
            rivals = [folder / name for name in folders.standard_names(names, stem)]
            taken = [self._shown(path) for path in rivals if path in self._claimed]
            if len(rivals) == 2 and taken:
                outcome = "both are" if len(taken) == 2 else f"only {taken[0]} is"
                self.warnings.append(
                    f"{self._shown(rivals[0])} lies beside the index {self._shown(rivals[1])}, "
                    f"and {outcome} converted. If one is stale, remove it and convert again"
                )

    def _parts(self, folder: Path, names: list[str]) -> set[str]:
        """The subfolders that the model here is made of, in lower case."""
        parts: set[str] = set()
        for path in (folder / name for name in loaders.part_lists(names)):
            try:
                parts |= loaders.listed_parts(path)
            except (ValueError, FileNotFoundError):
                self.warnings.append(f"{self._shown(path)} is unreadable, so all folders are kept")
                return {name.lower() for name in names}
        return parts

    def _is_dispensable(self, folder: Path, names: list[str], trail: list[str]) -> bool:
        """Whether a folder is a pile of checkpoints, or an export such as onnx/ or coreml/."""
        if folders.safetensors_candidates(names):
            return True
        return self._weight_formats(folder, len(trail)) == {"other"}

    def _weight_formats(self, folder: Path, depth: int) -> set[str]:
        """Which of "safetensors" and "other" weights lie under a folder, links aside."""
        if folder not in self._formats_under:
            with blame(self._root):
                check_limit("levels of subfolders", depth, limits.MAX_FOLDER_DEPTH)
            with os.scandir(folder) as scan:
                entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan]
            found = set()
            for name, is_folder in entries:
                if is_folder:
                    found |= self._weight_formats(folder / name, depth + 1)
                elif folders.is_weight_file(name):
                    found.add("safetensors" if folders.visible([name], ".safetensors") else "other")
            self._formats_under[folder] = found
        return self._formats_under[folder]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") and name.lower() not in _HIDDEN_FILES_OF_HUBS


def _holds_model(names: list[str]) -> bool:
    return bool(folders.named(names, folders.CONFIG) and folders.safetensors_candidates(names))


def _is_hub_blob(real: Path) -> bool:
    """Whether a file is one that the Hugging Face cache keeps for one repository, or for all."""
    above = real.parent.parent
    is_of_one = real.parent.name == "blobs" and (above / "snapshots").is_dir()
    return is_of_one or (above / ".huggingface-shared-blobs").exists()


def _is_side_file(path: Path) -> bool:
    return (
        not folders.is_weight_file(path.name)
        and not _is_hidden(path.name)
        and path.is_file()
        and path.stat().st_size <= _MAX_SIDE_FILE_BYTES
    )
