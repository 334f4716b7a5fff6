"""One setting at a time is changed: gg refuses it by name, or llama.cpp equals transformers.

A family is covered by being in gg's list. setting_trials.py has the values. What doesn't depend on
the family, such as the tokenizer's files, is tried with one family of each kind.
"""

import copy
import functools
import hashlib
import re
import shutil
import warnings
from collections import Counter

import known_settings
import numpy as np
import pytest
import setting_trials as trials
import tiny_models
from llama_probe import llama_cpp  # noqa: F401
from model_makers import read_json, save_json
from setting_trials import ABSENT, CONFIG, GENERATION, TOKENIZER
from tiny_models import TEXT

import gg.checkpoint
from gg.checkpoint._models.families import FAMILIES

pytestmark = pytest.mark.full

CHAT = [{"role": "user", "content": "Hi"}]
SAMPLING_KEYS = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
SAMPLING_KEYS["penalty_repeat"] = "repetition_penalty"


def one_for_each(kind_of, families=FAMILIES):
    return list({kind_of(family): family for family in reversed(families)}.values())[::-1]


def each_of(families):
    return pytest.mark.parametrize("family", families, ids=lambda family: family.model_type)


ROTATING = [family for family in FAMILIES if family.rotary]
EACH_ROPE = one_for_each(lambda family: family.rotary._replace(theta=0), ROTATING)
EACH_TOKENIZER = FAMILIES[0], next(family for family in FAMILIES if family.model_type == "qwen2")


@pytest.fixture
def original(family, tmp_path):
    tiny_models.save_model(tmp_path / "original", family)
    return tmp_path / "original"


@each_of(FAMILIES)
def test_every_setting_is_classed(family, original):
    found_and_tried = [
        (known_settings.config_keys(family), trials.CONFIG_VALUES),
        (known_settings.rope_types(), trials.ROPE_TYPES),
        (known_settings.rope_keys(), trials.ROPE_VALUES),
        (known_settings.generation_keys(), trials.GENERATION_VALUES),
        *((known_settings.tokenizer_config_keys(f), trials.OPTION_VALUES) for f in EACH_TOKENIZER),
        (
            known_settings.tokenizer_paths(original),
            {key.replace("/4/", "/*/") for key in trials.TOKENIZER_VALUES},
        ),
    ]
    for found, tried in found_and_tried:
        assert len(found) > 5
        assert sorted(found - set(tried)) == [], "add values for these to setting_trials.py"
    assert {"is_causal", "attention_chunk_size", "rope_scaling"} < found_and_tried[0][0]


def edit(path, changes):
    """`changes` maps paths in a JSON file to values or functions. The path "" is the whole file."""
    if changes is ABSENT or changes.get("") is ABSENT:
        return path.unlink(missing_ok=True)
    if "" in changes:
        path.parent.mkdir(exist_ok=True)
        return path.write_text(changes[""])
    whole = read_json(path) if path.exists() else {}
    for place, value in changes.items():
        holder, key = locate(whole, place)
        if value is ABSENT:
            holder.pop(key, None)
        else:
            holder[key] = value(holder.get(key)) if callable(value) else copy.deepcopy(value)
    return save_json(path, whole)


def locate(holder, place):
    *parents, key = place.split("/")
    for parent in parents:
        holder = holder[int(parent) if isinstance(holder, list) else parent]
    return holder, key


def omissions(path, place):
    if not path.exists():
        return ()
    if not place:
        return (ABSENT,)
    holder, key = locate(read_json(path), place)
    return (ABSENT, None) if key in holder else ()


class Source:
    """What transformers makes of a folder."""

    def __init__(self, folder, family, tokenizers):
        self.config = read_json(folder / CONFIG)
        self.torch, self.transformers = torch, transformers = tiny_models.libraries()
        options = {"trust_remote_code": False}
        self.model = getattr(transformers, tiny_models.loader_of(family)).from_pretrained(
            folder, dtype=torch.float32, **options
        )
        self.model.config.return_dict = True
        others = (p for p in sorted(folder.rglob("*.j*")) if p.name not in (CONFIG, GENERATION))
        key = (
            *map(self.config.get, ("model_type", "tokenizer_class")),
            *((p, p.read_bytes()) for p in others),
        )
        if key not in tokenizers:
            tokenizers.clear()
            tokenizers[key] = transformers.AutoTokenizer.from_pretrained(folder, **options)
        self.tokenizer = tokenizers[key]
        self.ids = self.tokenizer(TEXT)["input_ids"]
        self.logits = tiny_models.logits(self.model, self.ids)

    def stops(self):
        """Those of generate, or with none the configuration's, and the tokenizer's own."""
        generation = self.model.generation_config
        given = generation.eos_token_id
        ids = np.ravel(self.config.get("eos_token_id") if given is None else given).tolist()
        strings = np.ravel(generation.stop_strings or []).tolist()
        ids += [self.tokenizer.get_vocab().get(text, text) for text in strings]
        size = self.model.config.vocab_size
        ids = {*ids, self.tokenizer.eos_token_id} - {None}
        return {number for number in ids if isinstance(number, str) or number < size}

    def scores(self, generation):
        """The distributions that generate draws its first tokens from, for one seed."""
        self.model.generation_config = generation = copy.deepcopy(generation)
        generation.do_sample = (
            generation.do_sample is not False
        )  # unless stated, the caller's choice
        generation.update(max_new_tokens=3, stop_strings=None, num_return_sequences=1)
        generation.update(output_scores=True, return_dict_in_generate=True, eos_token_id=0)
        self.torch.manual_seed(0)
        ids = self.torch.tensor([self.ids[:20]])
        result = self.model.generate(ids, attention_mask=ids >= 0, tokenizer=self.tokenizer)
        chances = self.torch.cat(result.scores).softmax(-1)
        return (
            (chances if generation.do_sample else chances == chances.amax(-1, True)).float().numpy()
        )

    def chat(self, **options):
        """None if it has no template, or none that is the default."""
        return attempt(lambda: self.tokenizer.apply_chat_template(CHAT, tokenize=False, **options))


def is_close(ours, theirs):
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=2e-3)


def sampling_differs(source, path):
    with gg.checkpoint.open(path) as file:
        stated = {
            new: file.metadata.get(f"general.sampling.{old}") for old, new in SAMPLING_KEYS.items()
        }
    if stated["temperature"] == 0:
        stated = {"do_sample": False, "repetition_penalty": stated["repetition_penalty"]}
    own = source.model.generation_config
    try:
        expected = source.scores(own)
    except (ValueError, TypeError, AttributeError):  # it needs another model, or code from the hub
        return False
    return not is_close(source.scores(source.transformers.GenerationConfig(**stated)), expected)


class Result:
    """What llama.cpp and gg's loader make of a file. Many settings leave the file as it was."""

    def __init__(self, path, family, llama_cpp):  # noqa: F811
        self.path, self.family = path, family
        self.run = llama_cpp(path, TEXT)

    @functools.cached_property
    def loaded(self):
        model = tiny_models.load_gguf(self.path)
        stops = model.generation_config and set(model.generation_config.eos_token_id)
        return tiny_models.logits(model, self.run.ids), stops


def differences(source, result, aspects):
    """What llama.cpp does otherwise than transformers."""
    run, text_of = result.run, source.tokenizer.convert_ids_to_tokens
    if run.ids != source.ids:
        return ["ids"]
    text = source.tokenizer.decode(source.ids, clean_up_tokenization_spaces=False)
    checks = {
        "logits": tiny_models.is_close_in_llama_cpp(result.family, run.output, source.logits),
        "text": run.text == text or "Ġ" in text,  # without a decoder, transformers has no text
    }
    if result.family.output:
        # llama.cpp always stops at this name, and some of transformers' classes add it.
        stops = {n for n in run.stops if n in source.stops() or text_of(n) != "<|endoftext|>"}
        ends = {"bos_token": text_of(run.bos), "eos_token": text_of(run.eos), "pad_token": ""}
        checks["stops"] = stops == source.stops()
        checks["chat"] = source.chat() == (
            run.template and source.chat(chat_template=run.template, **ends)
        )
    if "loading" in aspects:
        logits, stops = result.loaded
        checks["loaded logits"] = is_close(logits, source.logits)
        checks["loaded stops"] = stops == run.stops or not result.family.output
    if "sampling" in aspects:
        checks["sampling"] = not sampling_differs(source, result.path)
    return [aspect for aspect, is_equal in checks.items() if not is_equal]


def is_owned_up_to(aspect, key, folder, run, source, said):
    """Whether docs/reference/families.md lists the difference, and a warning has named it."""
    if aspect == "logits" and (window := re.search(r"sliding_window is (\d+), which", said)):
        within = int(window[1]) * source.model.config.vocab_size
        return is_close(run.output[:within], source.logits[:within])
    if aspect == "logits" and (context := re.search(r"run it with -c (\d+)", said)):
        return len(run.ids) <= int(context[1]) < 256  # the probe's context
    if aspect == "logits":
        return "truncate is false" in said
    if aspect == "sampling":
        return f"{key} is " in said
    if aspect == "stops":
        return "GGUF holds three stop tokens" in said or "GGUF holds no stop_strings" in said
    if aspect == "chat":
        return "the chat_template uses" in said
    if "the result follows tokenizer.json" in said and aspect in ("ids", "text"):
        plain = tiny_models.libraries()[1].TokenizersBackend.from_pretrained(folder)
        return run.ids == plain(TEXT)["input_ids"]
    return False


class Sweep:
    def __init__(self, family, original, scratch, llama_cpp, aspects):  # noqa: F811
        self.family, self.original, self.llama_cpp, self.aspects = (
            family,
            original,
            llama_cpp,
            aspects,
        )
        self.folder, self.path = scratch / "model", scratch / "m.gguf"
        self.outcomes, self.failures = Counter(), []
        self._tokenizers, self._results = {}, {}
        self.fields = known_settings.config_fields(family) | known_settings.generation_keys()

    def run(self, groups):
        for group in groups:
            self._prepare(group.context)
            self._earlier_refusal = self._convert()[1]
            for place, values in group.values.items():
                self._prepare(group.context)
                for value in (*values, *omissions(self.folder / group.file, place)):
                    self._prepare(group.context)
                    edit(self.folder / group.file, {place: value})
                    self._try(group, place, value)
                    is_about_weights = re.search("model.safetensors: ", self._refusal or "")
                    if "sizes" in self.aspects and is_about_weights and self._has_new_weights():
                        self._try(group, place, value, " with its own weights")
        print(dict(self.outcomes))
        if self.failures:
            pytest.fail("\n".join(self.failures), pytrace=False)
        # Or else the folder is broken, and the test has seen nothing.
        assert self.outcomes["equal"] > self.outcomes["transformers fails"]

    def _prepare(self, context):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.original, self.folder)
        for file, changes in context.items():
            edit(self.folder / file, changes)

    def _has_new_weights(self):
        """Only a tiny configuration gets them: one that lacks a size has billions of values."""
        sizes = {"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "n_embd"}
        sizes |= {"num_experts", "num_local_experts", "vocab_size_per_layer_input", "n_layer"}
        config, weights = read_json(self.folder / CONFIG), self.folder / "model.safetensors"
        before = weights.stat().st_size
        if all(config.get(key) for key in sizes & read_json(self.original / CONFIG).keys()):
            attempt(tiny_models.remake_weights, self.folder, tiny_models.loader_of(self.family))
        return weights.stat().st_size != before

    def _try(self, group, place, value, note=""):
        key = place.rpartition("/")[2] or group.file
        outcome = self._outcome(group, place, key)
        if outcome in ("equal", "refused", "warned", "transformers fails"):
            self.outcomes[outcome] += 1
        else:
            context = f" after {group.context}" * bool(group.context)
            self.failures.append(
                f"{group.file}: {place} = {value!r:.80}{note}{context:.90}: {outcome}"
            )

    def _convert(self):
        """The warnings, or else the refusal."""
        try:
            report = gg.checkpoint.convert(self.folder, self.path, "F32", overwrite=True)
        except ValueError as error:
            return None, str(error).replace(str(self.folder), "")
        return "\n".join(report["warnings"]), None

    def _outcome(self, group, place, key):
        said, message = self._convert()
        self._refusal = message
        if message:
            # A step of the tokenizer goes by its stage's name, and an added token by that word.
            stage = place.partition("/")[0].replace("added_tokens_decoder", "added_tokens")
            names = {"added_tokens": "the added token", "pre_tokenizer": stage}.get(stage, key), key
            if key == "byte_fallback":  # which makes it a tokenizer of another kind
                names += ("SentencePiece BPE",)
            is_named = any(name in message for name in names) or message == self._earlier_refusal
            return "refused" if is_named else f"refused without its name: {message}"
        is_unknown = re.search(rf"gg doesn't know.*'{re.escape(key)}'", said)
        if key in self.fields and group.file != TOKENIZER and is_unknown:
            return "gg doesn't know it"
        digest = hashlib.sha256(self.path.read_bytes()).digest()
        if digest not in self._results:
            try:
                self._results[digest] = Result(self.path, self.family, self.llama_cpp)
            except AssertionError as error:
                return str(error)
        result = self._results[digest]
        source = attempt(Source, self.folder, self.family, self._tokenizers)
        if source is None:
            return "transformers fails"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = differences(source, result, self.aspects)
            evidence = key, self.folder, result.run, source, said
            silent = [aspect for aspect in found if not is_owned_up_to(aspect, *evidence)]
        return f"{silent} differ; warnings: {said!r}" if silent else "warned" if found else "equal"


def attempt(function, *arguments):
    """None where transformers rejects the folder, which it does with errors of many classes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments)
        except Exception:
            return None


@pytest.fixture
def sweep(family, original, tmp_path, llama_cpp):  # noqa: F811
    torch = tiny_models.libraries()[0]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # waking a second takes longer than these models do
    yield lambda groups, *aspects: Sweep(family, original, tmp_path, llama_cpp, aspects).run(groups)
    torch.set_num_threads(threads)


@each_of(FAMILIES)
def test_the_configuration(sweep, family, original):
    read = (
        known_settings.config_keys(family) | read_json(original / CONFIG).keys() | {*family.fixed}
    )
    groups = [
        group._replace(values={key: group.values[key] for key in group.values if key in read})
        for group in trials.CONFIG_GROUPS
    ]
    sweep([group for group in groups if group.values], "sizes", "loading")


@each_of(ROTATING)
def test_the_rope(sweep, family):
    keys = trials.ROPE_VALUES if family in EACH_ROPE else ["rope_theta"]
    kinds = family.rotary.types
    sweep([group for kind in kinds for group in trials.rope_groups(kind, family, keys)], "loading")


@each_of(FAMILIES[:1])
def test_the_generation(sweep):
    sweep(trials.GENERATION_GROUPS, "sampling")


@each_of(EACH_TOKENIZER)
def test_the_tokenizers_options(sweep):
    sweep(trials.OPTION_GROUPS)


@each_of(EACH_TOKENIZER)
def test_the_tokenizer(sweep):
    sweep(trials.tokenizer_groups(known_settings.tokenizer_steps()))
