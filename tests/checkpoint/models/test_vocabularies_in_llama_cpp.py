"""llama.cpp, and gg's own tokenizer of a GGUF, split text as the source's tokenizer does."""

import random
from functools import partial

import pytest
import real_vocabularies as real
import tokenizer_folders as tiny
from llama_folders import added_token
from llama_probe import VARIED_TEXT
from llama_tokenizer import split  # noqa: F401
from model_makers import peak_mib_of_gg

import gg.checkpoint

pytestmark = pytest.mark.full

SCHEME = "metaspace.prepend_scheme"
PIECES = (
    *("Hello", "world", "the", "a", "I", "don't", "THEY'RE", "camelCaseName", "snake_case"),
    *("x86_64", "3.14159", "1000000", "naïve", "Straße", "Ελλάδα", "привет", "日本語", "中文字"),
    *("العربية", "עברית", "//", "->", "```", "<div>", "https://example.org/a?b=c"),
    *".,!?(){}#🦙🎉€½—“”",
    *(" ", " ", " ", " ", " ", " ", "  ", "    ", " " * 21, "\n", "\n\n", "\t", "\r\n", "\xa0"),
)
OTHER_SCRIPTS = ("한국어", "हिन्दी", "ภาษาไทย", "Việt")


def random_texts(pieces, count=300, longest=14):
    choice = random.Random(0)
    return ["".join(choice.choices(pieces, k=choice.randrange(longest))) for _ in range(count)]


def source_ids(folder, texts):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    return tokenizer(texts)["input_ids"]


def own_ids(path, texts):
    pytest.importorskip("torch")
    from gg.torch._tokenizer import tokenizer_of

    with gg.checkpoint.open(path) as file:
        return tokenizer_of(file.metadata)(texts)["input_ids"]


def differing(texts, ours, theirs):
    return [text for text, a, b in zip(texts, ours, theirs, strict=True) if a != b]


def hub(name, tokenizer_class, embeds=True):
    return partial(real.from_hub, name=name, tokenizer_class=tokenizer_class, embeds=embeds)


MINILM = hub("sentence-transformers/all-MiniLM-L6-v2", "BertTokenizer")
MULTILINGUAL = hub("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", None)
# How to make it, GGUF's names for it, its special tokens, and llama.cpp's own cases for it.
REAL = {
    "Llama 2": (real.llama2, "llama default", "<s> </s>", "llama-spm"),
    "Phi-3": (real.phi3, "llama default", "<s> <|user|> <|end|> <|endoftext|>", "phi-3"),
    "Gemma": (real.gemma, "llama default", "<bos> <|turn> <|channel>", "gemma-4"),
    "Qwen3.5": (real.qwen35, "gpt2 qwen35", "<|endoftext|>", "qwen35"),
    "tekken": (real.tekken, "gpt2 tekken", "[INST] </s>", None),
    "gpt-oss": (real.o200k, "gpt2 gpt-4o", "<|end|>", None),
    "SmolLM3": (hub("HuggingFaceTB/SmolLM3-3B", None, False), "gpt2 llama-bpe", "<think>", None),
    "RoBERTa": (hub("FacebookAI/roberta-base", "RobertaTokenizer"), "gpt2 gpt-2", "</s>", None),
    "MiniLM": (MINILM, "bert default", "[SEP] [MASK]", None),
    "multilingual MiniLM": (MULTILINGUAL, "t5 default", "</s> <mask>", None),
    "flan-T5": (hub("google/flan-t5-small", "T5Tokenizer"), "t5 default", "<extra_id_0>", None),
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_vocabulary(tmp_path, split, name):  # noqa: F811
    make, names, specials, recorded = REAL[name]
    make(tmp_path / "model")
    path, keys, warnings = tiny.converted(tmp_path / "model")
    assert f"{keys['model']} {keys['pre']}" == names
    assert "tokenizer_class" not in warnings
    pieces = (*PIECES, *specials.split())
    is_new = split.reads(SCHEME)  # b9222 has no marks in the letters of the two patterns below
    if name != "MiniLM" and (is_new or name not in ("tekken", "gpt-oss")):
        pieces += OTHER_SCRIPTS
    if name == "Phi-3":  # llama.cpp strips only ASCII's spaces
        pieces = tuple(piece for piece in pieces if piece != "\xa0")
    texts = [VARIED_TEXT, *random_texts(pieces)]
    expected = source_ids(tmp_path / "model", texts)
    assert differing(texts, split(path, texts), expected) == []
    assert differing(texts, own_ids(path, texts), expected) == []
    if name == "Gemma":  # the largest
        arguments = tmp_path / "model", tmp_path / "again.gguf", "--dtype", "F32"
        assert peak_mib_of_gg("convert", *arguments) < 256
    if recorded:
        texts, expected = real.recorded_cases(recorded)
        found = [ids[keys["add_bos_token"] :] for ids in split(path, texts)]
        assert differing(texts, found, expected) == []


def test_mistrals_space_comes_before_the_first_word_alone(tmp_path, split):  # noqa: F811
    real.mistral(tmp_path / "model")
    path, _, warnings = tiny.converted(tmp_path / "model")
    assert SCHEME in warnings
    texts = random_texts((*PIECES, *OTHER_SCRIPTS, "[INST]", "[/INST]", "</s>"))
    assert differing(texts, own_ids(path, texts), source_ids(tmp_path / "model", texts)) == []
    texts = [
        start + text for start in ("[INST]", " ", "")[: 2 + split.reads(SCHEME)] for text in texts
    ]
    assert differing(texts, split(path, texts), source_ids(tmp_path / "model", texts)) == []


def test_a_cased_wordpiece(tmp_path, split):  # noqa: F811
    real.from_hub(tmp_path / "model", "google-bert/bert-base-cased", "BertTokenizer")
    path, _, warnings = tiny.converted(tmp_path / "model")
    texts = random_texts((*PIECES, *OTHER_SCRIPTS))
    expected = source_ids(tmp_path / "model", texts)
    assert differing(texts, own_ids(path, texts), expected) == []
    is_same = not differing(texts, split(path, texts), expected)
    assert is_same == split.reads("normalizer.lowercase")
    assert "don't read normalizer.lowercase" in warnings


def file_ids(folder, texts):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(
        str(folder / "tokenizer.json")
    )
    return [each.ids for each in tokenizer.encode_batch(texts)]


def random_merges(choice):
    """In any order, and with some of the other ways to make each token."""
    tokens, merges = [tiny.SPACE, *"ab"], []
    for _ in range(choice.randrange(3, 12)):
        merges.append(choice.choices(tokens, k=2))
        tokens.append("".join(merges[-1]))
    others = [[a, b] for a in tokens for b in tokens if a + b in tokens and choice.random() < 0.7]
    merges += others
    choice.shuffle(merges)
    return merges


@pytest.mark.parametrize("normalizer", [tiny.PREPEND, tiny.REPLACE], ids=["prepend", "replace"])
def test_any_merges_are_matched_or_refused(tmp_path, split, normalizer):  # noqa: F811
    choice, folder, outcomes = random.Random(1), tmp_path / "model", []
    texts = random_texts([*"aaabb  ", "\n", "é", "</s>"], 200, 30)
    for number in range(40):
        tokenizer = tiny.sentencepiece(merges=random_merges(choice), normalizer=normalizer)
        tiny.save(folder, tokenizer | ({"post_processor": None} if number % 2 else {}))
        try:
            path, keys, _ = tiny.converted(folder)
        except ValueError as error:
            outcomes.append("refused" if "but llama.cpp would" in str(error) else error)
            continue
        outcomes.append(keys["model"])
        assert differing(texts, split(path, texts), file_ids(folder, texts)) == []
    others = {"refused"} if normalizer is tiny.PREPEND else {"gemma4", "gpt2"}
    assert set(outcomes) == {"llama", *others}


ADDED = added_token(14, "a-b", special=False)
ODD = {
    "odd pieces": tiny.wordpiece("##", "#", "##[SEP]", "##▁b", added_tokens=[ADDED]),
    "no charsmap": tiny.unigram(),
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_vocabulary(tmp_path, split, name):  # noqa: F811
    tiny.save(tmp_path / "model", ODD[name])
    path = tiny.converted(tmp_path / "model")[0]
    texts = random_texts([*"aaabbA   #-x\t\n\xa0\u2003\u3000é", "</s>", "[PAD9]", "[PAD12]"])
    expected = file_ids(tmp_path / "model", texts)
    assert differing(texts, split(path, texts), expected) == []
    assert differing(texts, own_ids(path, texts), expected) == []
