"""Data sets made from text."""

import gzip
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np

from tash_index.base.arrays import Array

from .common import QUERIES, Arrays, Locate, debian_share, split, split_rows

_MANUALS = (
    "dict-gcide",
    "dict-wn",
    "dict-foldoc",
    "dict-jargon",
    "linux-doc-6.1",
    "python3.11-doc",
    "perl-doc",
    "freebsd-manpages",
    "manpages-dev",
)
_PHRASE = re.compile(r"[a-z]+(?:,? [a-z'-]+){4,13}")  # 5 to 14 words
_SENTENCES = 14_000  # enough to learn from, in the benchmark of supervision


def wordnet(scratch: Path, locate: Locate) -> Arrays:
    """MiniLM embeddings of Princeton WordNet's definitions, labelled by lexicographer file."""
    topics = {definition: topic for definition, topic, _ in _synsets(scratch)}
    texts = _by_length(topics)
    return split(_embed(texts), np.array([topics[text] for text in texts]))


def sentences(scratch: Path, locate: Locate) -> Arrays:
    """Queries from another distribution: WordNet's example sentences, searched among its definitions.

    A row's label is its own number, and a sentence's label is the row of the definition that it illustrates.
    """
    synsets = list(_synsets(scratch))
    texts = _by_length({definition for definition, _, _ in synsets})
    rows = {texts[number]: row for row, number in enumerate(split_rows(len(texts))[0])}
    labels = {
        example: rows[definition]
        for definition, _, examples in synsets
        for example in examples
        if definition in rows
    }
    chosen = _by_length(np.random.default_rng(0).permutation(sorted(labels))[:_SENTENCES].tolist())
    shuffled = np.random.default_rng(1).permutation(len(chosen))
    with h5py.File(locate("wordnet"), "r") as definitions:
        return {
            "train": definitions["train"][:],
            "test": _embed(chosen)[shuffled],
            "train_labels": np.arange(len(rows)),
            "test_labels": np.array([labels[example] for example in chosen])[shuffled],
        }


def phrases(scratch: Path, locate: Locate) -> Arrays:
    """MiniLM embeddings of a million phrases from dictionaries and manuals, labelled by package."""
    labels: dict[str, int] = {}
    for label, package in enumerate(_MANUALS):
        folder = scratch / package
        folder.mkdir()
        for document in _documents(debian_share(folder, package)):
            for phrase in _PHRASE.findall(document):
                labels.setdefault(phrase, label)
    found = list(labels)
    chosen = np.random.default_rng(0).permutation(len(found))[: 1_000_000 + QUERIES]
    texts = _by_length(found[number] for number in chosen)
    return split(_embed(texts), np.array([labels[text] for text in texts]))


def tokens(scratch: Path, locate: Locate) -> Arrays:
    """768 dimensions: the token embeddings of Google's multilingual BERT."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    weights = hf_hub_download("google-bert/bert-base-multilingual-cased", "model.safetensors")
    with safe_open(weights, "numpy") as model:
        return split(model.get_tensor("bert.embeddings.word_embeddings.weight"))


def words(scratch: Path, locate: Locate) -> Arrays:
    """Inner product with varied norms: a truncated SVD of word co-occurrence in the GCIDE dictionary.

    The inner product of two rows estimates their words' positive pointwise mutual information.
    """
    from scipy import sparse

    with gzip.open(
        debian_share(scratch, "dict-gcide") / "dictd/gcide.dict.dz", "rt", encoding="latin-1"
    ) as file:
        text = re.findall("[a-z]{2,}", file.read().lower())
    numbers = {word: n for n, (word, count) in enumerate(Counter(text).most_common()) if count >= 3}
    stream = np.array([numbers[word] for word in text if word in numbers], np.int32)
    before = np.concatenate([stream[:-gap] for gap in range(1, 5)])
    after = np.concatenate([stream[gap:] for gap in range(1, 5)])
    counts = sparse.csr_array((np.ones(len(before), np.float32), (before, after)), (len(numbers),) * 2)
    pmi = (counts + counts.T).tocoo()
    totals = pmi.sum(axis=1)
    pmi.data = np.maximum(0, np.log(pmi.data * totals.sum() / (totals[pmi.row] * totals[pmi.col])))
    matrix = pmi.tocsr()
    basis = np.random.default_rng(0).standard_normal((len(numbers), 240), np.float32)
    for _ in range(4):  # subspace iteration
        basis = np.linalg.qr(matrix @ basis)[0]
    strengths, directions = np.linalg.eigh(basis.T @ (matrix @ basis))
    return split(basis @ directions[:, :-201:-1] * np.sqrt(np.abs(strengths[:-201:-1])))


def _synsets(scratch: Path) -> Iterator[tuple[str, int, list[str]]]:
    """Each WordNet entry's first word with its definition, its lexicographer file and its long examples."""
    folder = debian_share(scratch, "wordnet-base") / "wordnet"
    entry = re.compile(r"^\d+ (\d+) \S+ \S+ (\S+) [^|]*\|(.*)$", re.MULTILINE)
    for part_of_speech in ("noun", "verb", "adj", "adv"):
        for topic, word, gloss in entry.findall((folder / f"data.{part_of_speech}").read_text("latin-1")):
            definition = f"{word.replace('_', ' ')}: {gloss.split(';')[0].strip()}"
            examples = [quoted for quoted in re.findall(r'"([^"]*)"', gloss) if len(quoted) >= 30]
            yield definition, int(topic), examples


def _documents(folder: Path) -> Iterator[str]:
    """The text of each dictionary and manual page under `folder`, in lower case and on one line."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".dz", ".gz", ".txt", ".pod") and path.is_file() and not path.is_symlink():
            content = path.read_bytes()
            if path.suffix in (".dz", ".gz"):
                content = gzip.decompress(content)
            yield " ".join(content.decode("latin-1").lower().split())


def _by_length(texts: Iterable[str]) -> list[str]:
    """The order that embeds fastest, because texts of like length need little padding."""
    return sorted(texts, key=lambda text: (len(text), text))


def _embed(texts: list[str]) -> Array:
    """all-MiniLM-L6-v2's token states, summed over each text."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer, Truncation

    repository = "Xenova/all-MiniLM-L6-v2"
    batch = 64
    model = InferenceSession(hf_hub_download(repository, "onnx/model_quantized.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()

    def pooled(part: list[str]) -> Array:
        encoded = tokenizer.encode_batch(part, padding=Padding(), truncation=Truncation(48))
        ids, mask = np.array([(e.ids, e.attention_mask) for e in encoded], np.int64).swapaxes(0, 1)
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        return np.einsum("btd,bt->bd", states, mask)

    return np.vstack([pooled(texts[start : start + batch]) for start in range(0, len(texts), batch)])
