"""A sentence-transformers folder: how its modules make one vector of a text's many."""

from pathlib import Path

from gg.checkpoint._common.messages import FormatError, blame, quoted
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.settings import Fixed, Settings, shown, unrunnable
from gg.checkpoint._read.folders import CONFIG
from gg.checkpoint._read.shards import path_within

POOLING_TYPES = {"mean": 1, "cls": 2, "lasttoken": 3}
RANK = 4  # the pooling type that runs a reranker's head
_OLD_MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_KEYS = {
    "pooling_mode",
    "include_prompt",
    "embedding_dimension",
    "word_embedding_dimension",
}
_ORDER = ("Transformer", "Pooling", "Normalize")
_WAY_OUT = "Run the folder in sentence-transformers instead"

_TRANSFORMER_FILES = ("sentence_bert_config.json", "sentence_roberta_config.json")
_TRANSFORMER_FIXED: Fixed = {
    "transformer_task": ("feature-extraction",),
    "module_output_name": ("token_embeddings",),
    "do_lower_case": (False,),
    "processing_kwargs": ({},),
    **dict.fromkeys(("query_expansion", "tokenizer_name_or_path"), ()),
}
_TRANSFORMER_INERT = {
    "max_seq_length",
    "query_length",
    "document_length",
    "unpad_inputs",
    "backend",
}
# These override the model's and the tokenizer's own files.
_OVERRIDES = {
    *("model_args", "config_args", "tokenizer_args"),
    *("model_kwargs", "config_kwargs", "processor_kwargs"),
}
_INERT_OVERRIDES = {
    *("trust_remote_code", "attn_implementation", "dtype", "torch_dtype"),
    *("padding_side", "model_max_length"),
}
_TEXT = {"method": "forward", "method_output_name": "last_hidden_state"}
_SCORER_FIXED: Fixed = {
    "transformer_task": ("sequence-classification",),
    "module_output_name": ("scores",),
}
_MODEL_FIXED: Fixed = {"model_type": ("SentenceTransformer",), "truncate_dim": ()}
_MODEL_KEYS = {
    "prompts",
    "default_prompt_name",
    "similarity_fn_name",
    "activation_fn",  # llama.cpp gives a reranker's logits, which rank alike
    "__version__",
    "requirements",
}
_NORMALIZE_FIXED: Fixed = dict.fromkeys(
    ("module_input_name", "module_output_name"), ("sentence_embedding",)
)


def read_pooling(folder: ModelFolder, *, scores: bool) -> int | None:
    """llama.cpp's pooling type. None if the model has no head that `scores`, and doesn't pool."""
    path = folder.find("modules.json")
    if path is None:
        return RANK if scores else None
    with blame(path):
        places = _modules(folder, path, _ORDER[:1] if scores else _ORDER)
    _check_transformer(folder, scores)
    has_prompts = _check_model(folder, "Normalize" in places, scores)
    if scores:
        return RANK
    if "Normalize" in places:
        _read(folder, folder.find(CONFIG, places["Normalize"]), _NORMALIZE_FIXED)
    if "Pooling" not in places:
        return None
    own = folder.find(CONFIG, places["Pooling"])
    if own is None:
        with blame(places["Pooling"]):
            raise FormatError(f"its {CONFIG}, which says how to pool, is missing. Download it too")
    settings = _read(folder, own, {}, _POOLING_KEYS | _OLD_MODES.keys())
    with blame(own):
        return _pooling_type(settings, has_prompts)


def _modules(folder: ModelFolder, path: Path, order: tuple[str, ...]) -> dict[str, Path]:
    """The folder of each module, by its class."""
    places: dict[str, Path] = {}
    for module in Settings({"the file": folder.json(path)}).parts("the file"):
        library, _, kind = module.text("type").rpartition(".")
        is_known = library.partition(".")[0] == "sentence_transformers"
        if is_known and kind == "Dropout":
            continue
        if not is_known or (kind,) != order[len(places) : len(places) + 1]:
            raise unrunnable(
                f"it has the module {quoted(module.text('type'))}",
                f"{_WAY_OUT}, or remove modules.json to convert the language model alone",
            )
        place = path_within(folder.path, module.text("path"), "module", "list")
        places[kind] = folder.find(module.text("path").lower()) or place
    if places.get("Transformer", folder.path) != folder.path:
        raise FormatError("its Transformer lies in a subfolder. Move that one's files up here")
    return places


def _read(
    folder: ModelFolder, path: Path | None, fixed: Fixed, known: set[str] | None = None
) -> Settings:
    settings = folder.settings(path)
    if path and (departure := next(settings.departures(fixed), None)):
        with blame(path):
            raise unrunnable(departure, _WAY_OUT)
    folder.warn_of_unknown(path, settings.others(fixed, known or ()))
    return settings


def _check_transformer(folder: ModelFolder, scores: bool) -> None:
    path = next(filter(None, map(folder.find, _TRANSFORMER_FILES)), None)
    known = _TRANSFORMER_INERT | _OVERRIDES | {"modality_config"}
    settings = _read(
        folder, path, {**_TRANSFORMER_FIXED, **(_SCORER_FIXED if scores else {})}, known
    )
    text = _TEXT | ({"method_output_name": "logits"} if scores else {})
    with blame(path or folder.path):
        for key in sorted(_OVERRIDES):
            if changed := settings.part(key).others(_INERT_OVERRIDES):
                raise FormatError(
                    f"its {key} override {quoted(changed[0])}, and gg reads only the model's own "
                    "files. Move the setting into config.json or tokenizer_config.json"
                )
        kinds = settings.part("modality_config")
        if kinds.get("text", text) != text:
            raise unrunnable(f"its modality_config has {shown(kinds.get('text'))}", _WAY_OUT)
    if kinds.get("message"):
        folder.warnings.append(
            "sentence-transformers wraps each text in the chat template, as the modality_config's "
            "message asks, and llama.cpp doesn't: apply the template to the texts that you embed"
        )


def _check_model(folder: ModelFolder, normalizes: bool, scores: bool) -> bool:
    """Returns whether it has prompts."""
    path = folder.find("config_sentence_transformers.json")
    fixed = {**_MODEL_FIXED, "model_type": ("CrossEncoder",)} if scores else _MODEL_FIXED
    settings = _read(folder, path, fixed, _MODEL_KEYS)
    with blame(path or folder.path):
        prompts = {name: text for name, text in settings.part("prompts").values.items() if text}
    if prompts:
        default = settings.get("default_prompt_name")
        listed = "; ".join(
            f"{shown(text)} for {quoted(name)}" + ", its default_prompt_name" * (name == default)
            for name, text in list(prompts.items())[:4]
        )
        folder.warnings.append(f"GGUF holds no prompts, so start each text with its own: {listed}")
    if not normalizes and settings.get("similarity_fn_name", "cosine") != "cosine":
        folder.warnings.append(
            "the model's similarity_fn_name depends on the vectors' lengths, which llama.cpp's "
            "tools set to 1: give them --embd-normalize -1"
        )
    return bool(prompts)


def _pooling_type(settings: Settings, has_prompts: bool) -> int:
    old = [mode for key, mode in _OLD_MODES.items() if settings.get(key)]
    given = settings.get("pooling_mode", old or "mean")
    modes = given if isinstance(given, list) else [given]
    if modes not in ([mode] for mode in POOLING_TYPES):
        raise unrunnable(f"its pooling_mode is {' with '.join(map(shown, modes))}", _WAY_OUT)
    if has_prompts and modes != ["lasttoken"] and not settings.flag("include_prompt", True):
        raise unrunnable("include_prompt is false", _WAY_OUT)
    return POOLING_TYPES[modes[0]]
