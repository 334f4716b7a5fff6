"""Every setting that transformers and tokenizers have, found in their classes and their source."""

import ast
import dataclasses
import functools
import importlib
import inspect
import json
import re
import textwrap

import pytest
from tiny_models import libraries

# The code that models of every family run through.
SHARED_MODULES = (
    *("cache_utils", "masking_utils", "modeling_layers", "modeling_rope_utils", "modeling_utils"),
    *(
        "utils.generic",
        "integrations.sdpa_attention",
        "generation.utils",
        "models.auto.auto_factory",
    ),
)


@functools.cache
def keys_read(code, holder):
    """The attributes and keys that some code takes from variables whose names match `holder`."""
    return _keys_in(ast.parse(textwrap.dedent(inspect.getsource(code))), holder)


def _keys_in(tree, holder):
    def is_holder(node):
        return re.fullmatch(holder, getattr(node, "id", None) or getattr(node, "attr", ""))

    found = []
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=value, ctx=ast.Load()) if is_holder(value):
                found += [node.attr] * (id(node) not in called)
            case (
                ast.Subscript(value=value, slice=ast.Constant(str(key)), ctx=ast.Load())
                | ast.Call(ast.Name("getattr" | "hasattr"), [value, ast.Constant(str(key)), *_])
                | ast.Call(ast.Attribute(value, "get" | "pop"), [ast.Constant(str(key)), *_])
                | ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()], [value])
            ) if is_holder(value):
                found.append(key)
    return {key for key in found if not key.startswith("_")}


def _module(name):
    return importlib.import_module(f"transformers.{name}")


def config_fields(family):
    config_class = libraries()[1].CONFIG_MAPPING[family.model_type]
    return {field.name for field in dataclasses.fields(config_class)}


_CONFIG = "(text_|layer_|decoder_)?config"


@functools.cache
def _shared_keys():
    return set().union(*(keys_read(_module(name), _CONFIG) for name in SHARED_MODULES))


@functools.cache
def _keys_of_classes(model_type, head):
    """Of a family's module, all but what only its multimodal wrapper runs."""
    transformers = libraries()[1]
    tree = ast.parse(inspect.getsource(inspect.getmodule(getattr(transformers, head))))
    if model_type.endswith("_text"):
        others = (
            r"Clippable|Vision|Audio|Multi[mM]odal|Conditional|Classification|(?<!Text)Model$|^get_"
        )
        tree.body = [node for node in tree.body if not re.search(others, getattr(node, "name", ""))]
    return _keys_in(tree, _CONFIG)


def config_keys(family):
    transformers = libraries()[1]
    config_class = transformers.CONFIG_MAPPING[family.model_type]
    head = family.class_prefix + next(iter(family.heads))
    keys = (
        _shared_keys() | _keys_of_classes(family.model_type, head) | set(config_class.attribute_map)
    )
    keys |= keys_read(config_class.get_config_dict, "config_dict")
    keys |= keys_read(config_class.convert_rope_params_to_dict, "kwargs")
    keys |= keys_read(config_class.standardize_rope_params, "self")
    for each in (config_class, transformers.PreTrainedConfig):
        keys |= keys_read(each.__post_init__, "kwargs")
    return keys | config_fields(family)


def rope_types():
    return {"default", *_module("modeling_rope_utils").ROPE_INIT_FUNCTIONS}


def rope_keys():
    module = _module("modeling_rope_utils")
    return {*module.RopeParameters.__annotations__, *keys_read(module, "rope_parameters(_dict)?")}


def generation_keys():
    return {key for key in vars(libraries()[1].GenerationConfig()) if not key.startswith("_")}


def tokenizer_config_keys(family):
    transformers = libraries()[1]
    backend, base = transformers.TokenizersBackend, transformers.PreTrainedTokenizerBase
    own = getattr(transformers, family.tokenizer_class or "TokenizersBackend")
    keys = set(inspect.signature(own.__init__).parameters) - {"self", "args", "kwargs"}
    for code in (backend.__init__, base.__init__, backend.convert_to_native_format):
        keys |= keys_read(code, "(local_)?kwargs")
    for code in (base._from_pretrained, base.from_pretrained, transformers.AutoTokenizer):
        keys |= keys_read(code, "init_kwargs|tokenizer_config")
    return keys | set(base.SPECIAL_TOKENS_ATTRIBUTES)


def tokenizer_paths(folder):
    """The keys of tokenizer.json, of its model and of an added token, as tokenizers writes them."""
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(
        str(folder / "tokenizer.json")
    )
    whole = json.loads(tokenizer.to_str())
    model, token = whole.pop("model"), whole["added_tokens"][0]
    return {*whole, *(f"model/{key}" for key in model), *(f"added_tokens/*/{key}" for key in token)}


def tokenizer_steps():
    """Each stage of a tokenizer, with the classes that can be it."""
    tokenizers = pytest.importorskip("tokenizers")
    bases = {
        "normalizer": tokenizers.normalizers.Normalizer,
        "pre_tokenizer": tokenizers.pre_tokenizers.PreTokenizer,
        "post_processor": tokenizers.processors.PostProcessor,
        "decoder": tokenizers.decoders.Decoder,
    }
    return {stage: base.__subclasses__() for stage, base in bases.items()}
