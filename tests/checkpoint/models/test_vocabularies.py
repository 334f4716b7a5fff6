"""What each kind of vocabulary becomes in a GGUF, and what is refused."""

import copy
import json
import random

import llama_folders as folders
import pytest
import tokenizer_folders as tiny
from llama_folders import added_token
from model_makers import read_json, save_json
from tokenizer_folders import metaspace, sentencepiece, unigram, with_model, wordpiece

import gg.checkpoint
from gg.checkpoint._models.vocabularies.special import stored_ids

FIRST = {"normalizer": None, "pre_tokenizer": metaspace("first")}


@pytest.fixture
def convert(tmp_path):
    def run(tokenizer, **options):
        tiny.save(tmp_path / "model", tokenizer, **options)
        return tiny.converted(tmp_path / "model")[1:]

    return run


def by_text(keys, name):
    return dict(zip(keys["tokens"], keys[name], strict=True))


def test_sentencepiece_is_scored_in_the_order_of_its_merges(convert):
    keys, warnings = convert(sentencepiece())
    assert (keys["model"], keys["add_space_prefix"], keys["add_bos_token"]) == ("llama", True, True)
    scores, types = by_text(keys, "scores"), by_text(keys, "token_type")
    assert scores["ab"] > scores["▁ab"] > scores["bc"]
    assert [types[text] for text in ("a", "<s>", "<0x0A>")] == [1, 3, 6]
    assert warnings == ""


def test_gemmas_added_spaces_stay_ordinary_and_its_channels_visible(convert):
    tokenizer = sentencepiece(merges=[["▁", "▁"]], normalizer=tiny.REPLACE)
    tokenizer["added_tokens"] += [added_token(263, "▁▁", False), added_token(264, "<|channel>")]
    keys, _ = convert(tokenizer | {"pre_tokenizer": tiny.GEMMA_SPLIT})
    assert [by_text(keys, "token_type")[text] for text in ("▁▁", "<|channel>")] == [1, 4]
    assert keys["add_space_prefix"] is False


def test_an_image_token_without_an_embedding_is_left_out(tmp_path):
    """As in Gemma 3 1B."""
    tokenizer, folder = sentencepiece(), tmp_path / "model"
    tokenizer["added_tokens"].append(added_token(266, "<image>"))
    tiny.save(folder, tokenizer, extra_special_tokens={"image_token": "<image>"})
    options = read_json(folder / "tokenizer_config.json")
    tiny.save_model(folder, 266, embeds=False)
    save_json(folder / "tokenizer.json", tokenizer)
    save_json(folder / "tokenizer_config.json", options)
    assert "no embeddings for them: '<image>'" in tiny.converted(folder)[2]
    folders.edit_json(folder / "tokenizer_config.json", extra_special_tokens=None)
    with pytest.raises(ValueError, match="vocab_size is 266"):
        tiny.converted(folder)


def test_a_space_before_the_first_word_alone(convert):
    keys, warnings = convert(sentencepiece(**FIRST), chat_template="<s>{{ messages }}")
    assert (keys["model"], keys["metaspace.prepend_scheme"]) == ("gemma4", "first")
    assert keys["merges"] == ["a b", "▁ ab", "b c"]
    keys, warnings = convert(sentencepiece(**FIRST))
    assert (keys["model"], keys["add_space_prefix"]) == ("llama", True)
    assert "follows an added token" in warnings


def test_a_class_with_another_rule_for_spaces_is_named(convert):
    assert "'LlamaTokenizer'" in convert(sentencepiece(), tokenizer_class="LlamaTokenizer")[1]
    assert "class" not in convert(sentencepiece(**FIRST), tokenizer_class="LlamaTokenizer")[1]


def stripping(flag, *texts):
    tokenizer = sentencepiece()
    tokenizer["added_tokens"] += [added_token(266, "<|endoftext|>"), added_token(267, "<|user|>")]
    for token in tokenizer["added_tokens"]:
        token[flag] = token["content"] in texts
    return tokenizer


def test_phi3s_stripping_goes_into_the_name(convert):
    keys, warnings = convert(stripping("rstrip", "</s>", "<|user|>"), chat_template="<|user|>\n")
    assert (keys["general.name"], warnings) == ("model (Phi-3's tokenizer)", "")


@pytest.mark.parametrize(
    ("flag", "template"), [("rstrip", "<|user|>\n"), ("lstrip", r"{{ '\n<|user|>' }}")]
)
def test_other_stripping_is_refused_where_every_chat_would_differ(convert, flag, template):
    tokenizer = stripping(flag, "<|user|>")
    warnings = convert(tokenizer, chat_template="a<|user|>b")[1]
    assert warnings == f"llama.cpp ignores {flag} on the token '<|user|>'"
    with pytest.raises(ValueError, match=f"has {flag} and a space beside it in the chat_template"):
        convert(tokenizer, chat_template=template)


def test_wordpiece_marks_the_starts_of_words(convert):
    keys, _ = convert(wordpiece())
    assert keys["tokens"][3:10] == ["[SEP]", "[MASK]", "▁a", "a", "▁b", "b", "▁ab"]
    roles = ("bos", "eos", "seperator", "unknown")
    assert [keys[f"{role}_token_id"] for role in roles] == [2, 3, 3, 1]
    assert (keys["add_eos_token"], keys["add_sep_token"]) == (True, False)
    assert "normalizer.lowercase" not in keys


def test_berts_class_decides_the_case(convert):
    keys, warnings = convert(wordpiece(), tokenizer_class="BertTokenizer", do_lower_case=False)
    assert (keys["normalizer.lowercase"], keys["normalizer.strip_accents"]) == (False, False)
    assert "keeps capitals" in warnings


def test_unigram_is_told_by_its_file_whatever_the_class(convert):
    tokenizer = unigram()
    del tokenizer["model"]["type"]
    keys, warnings = convert(tokenizer, tokenizer_class="BertTokenizer")
    assert (keys["model"], by_text(keys, "scores")["ab"]) == ("t5", -4.5)
    assert (keys["add_sep_token"], keys["seperator_token_id"]) == (True, 2)
    assert "'BertTokenizer'" in warnings


def test_phi4_keeps_the_matches_of_its_pattern(convert):
    steps = folders.split_by(folders.LLAMA3_REGEX)
    steps["pretokenizers"][0] |= {"behavior": "Removed", "invert": True}
    tokenizer = folders.tokenizer() | {"pre_tokenizer": steps}
    assert convert(tokenizer, eos_token="<|end|>")[0]["pre"] == "smaug-bpe"


def test_ignore_merges_may_differ_only_where_it_changes_nothing(convert):
    tokenizer = with_model(folders.tokenizer(), ignore_merges=True)
    assert convert(tokenizer, eos_token="<|end|>")[0]["pre"] == "gpt-2"
    with pytest.raises(ValueError, match=r"ignore_merges differs .* 'Ġthe'"):
        convert(with_model(tokenizer, merges=folders.MERGES[:2]), eos_token="<|end|>")


def test_gpt_oss_does_not_stop_after_its_thoughts():
    def stops(*tokens):
        metadata = {"tokenizer.ggml.tokens": [*tokens], "tokenizer.ggml.token_type": [3] * 3}
        return stored_ids(metadata, 3)["eos_token_id"]

    assert stops("<|end|>", "<|return|>", "<|call|>") == [1, 2]
    assert stops("<|end|>", "a", "b") == [0]


def normalised(tokenizer, text):
    token = added_token(len(tokenizer["model"]["vocab"]), text, False) | {"normalized": True}
    return tokenizer | {"added_tokens": [*tokenizer["added_tokens"], token]}


DAMAGED = {"type": "Precompiled", "precompiled_charsmap": "/////wA="}
REFUSED = {
    "'WordLevel'": with_model(wordpiece(), type="WordLevel"),
    "NFKC": sentencepiece(normalizer={"type": "NFKC"}),
    "absent under byte_fallback": sentencepiece(normalizer=None),
    "'Metaspace' under byte_fallback": sentencepiece(pre_tokenizer=metaspace()),
    "has ignore_merges": with_model(sentencepiece(), ignore_merges=True),
    "lacks '<0x00>'": sentencepiece(["<unk>", "<s>", "</s>", *tiny.BYTES[1:]], []),
    "don't make the tokens 'abc'": sentencepiece(merges=[["b", "c"], ["a", "b"], ["ab", "c"]]),
    "characters in a token": sentencepiece(merges=[["a" * 1024, "b"]]),
    "which cuts 'a▁'": sentencepiece(
        merges=[["a", "▁"]], normalizer=None, pre_tokenizer=metaspace(split=True)
    ),
    "'<x>' has normalized": normalised(sentencepiece(), "<x>"),
    "'covid' has normalized": normalised(wordpiece(), "covid"),
    "the normalizer has 0 steps": wordpiece(normalizer=None),
    "'Whitespace'": wordpiece(pre_tokenizer={"type": "Whitespace"}),
    "handle_chinese": wordpiece(normalizer=tiny.BERT_NORMALIZER | {"handle_chinese_chars": False}),
    "max_input_chars_per_word is 5": with_model(wordpiece(), max_input_chars_per_word=5),
    "lacks the unk_token": with_model(wordpiece(), unk_token="?"),
    "a token at each end": wordpiece(post_processor=None),
    "byte_fallback is true": with_model(unigram(), byte_fallback=True),
    "unk_id is 99": with_model(unigram(), unk_id=99),
    "holds these twice": unigram(["a", -1.0]),
    "not a token and its score": unigram(["c", "high"]),
    "which cuts 'a▁b'": unigram(["a▁b", -1.0]),
    "'Lowercase'": unigram(normalizer={"type": "Lowercase"}),
    "precompiled_charsmap is damaged": unigram(normalizer=DAMAGED),
    "prepend_scheme is 'never'": unigram(pre_tokenizer=metaspace("never")),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_llama_cpp_would_split_otherwise_is_refused(convert, words):
    with pytest.raises(ValueError, match=r"tokenizer\.json: ") as caught:
        convert(REFUSED[words])
    assert words in str(caught.value)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("before", [{}, {"note": {"merges": [["x", "y"], ["z", "w"]]}}])
def test_merges_are_read_as_json_has_them(tmp_path, indent, before):
    choice, folder = random.Random(0), tmp_path / "model"
    texts = ["".join(choice.choices('ab"\\[],é', k=5)) + str(n) for n in range(6000)]
    merges = [texts[n : n + 2] for n in range(0, len(texts), 2)]
    folders.save_model(folder)
    tokenizer = before | with_model(folders.tokenizer(), merges=merges)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=indent))
    assert tiny.converted(folder)[1]["merges"] == list(map(" ".join, merges))


def places(value):
    """Each container and key, with only the ends of a long one."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys if len(keys) < 9 else (keys[0], keys[-1]):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("tokenizer", [sentencepiece(**FIRST), wordpiece(), unigram()])
def test_any_damage_is_converted_or_refused(tmp_path, tokenizer):
    choice, folder, refusals = random.Random(0), tmp_path / "model", 0
    tiny.save(folder, tokenizer)
    for _ in range(100):
        damaged = copy.deepcopy(tokenizer)
        holder, key = choice.choice(list(places(damaged)))
        holder[key] = choice.choice([None, True, -1, 2.5, 10**30, "", "x", [], [[]], {}, {"a": []}])
        save_json(folder / "tokenizer.json", damaged)
        try:
            gg.checkpoint.convert(folder, tmp_path / "m.gguf", "F32", dry_run=True)
        except ValueError as error:
            refusals += str(folder) in str(error)
    assert 30 < refusals < 100
