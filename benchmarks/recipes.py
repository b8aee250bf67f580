"""How the named data sets are made, from Debian packages (no root needed) and Hugging Face models.

A recipe gets a scratch folder and a function that finds another set's file, and returns the arrays to save.
"""

import gzip
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

from tash_index.base.arrays import Array

Arrays = dict[str, Array]
Locate = Callable[[str], Path]

_QUERIES = 5000
_WALLPAPERS = (
    "mate-backgrounds",
    "plasma-workspace-wallpapers",
    "ukui-wallpapers",
    "lomiri-wallpapers-16.04",
    "lomiri-wallpapers-20.04",
)


def fashion(scratch: Path, locate: Locate) -> Arrays:
    """The pixels of Zalando's Fashion-MNIST, labelled by garment."""
    folder = _debian_share(scratch, "dataset-fashion-mnist") / "datasets/fashion-mnist"

    def values(pattern: str, header_bytes: int) -> Array:
        with gzip.open(next(folder.glob(pattern))) as file:
            return np.frombuffer(file.read()[header_bytes:], np.uint8)

    return {
        "train": values("train-images*", 16).reshape(-1, 28 * 28),
        "test": values("t10k-images*", 16).reshape(-1, 28 * 28),
        "train_labels": values("train-labels*", 8),
        "test_labels": values("t10k-labels*", 8),
    }


def wordnet(scratch: Path, locate: Locate) -> Arrays:
    """MiniLM embeddings of Princeton WordNet's definitions, labelled by lexicographer file."""
    topics = {f"{word}: {gloss.split(';')[0].strip()}": topic for word, topic, gloss in _synsets(scratch)}
    texts = sorted(topics, key=lambda text: (len(text), text))  # like lengths need little padding
    return _split(_embed(texts), np.array([topics[text] for text in texts]))


def sentences(scratch: Path, locate: Locate) -> Arrays:
    """Queries from another distribution: WordNet's example sentences, searched among its definitions."""
    examples = {text for _, _, gloss in _synsets(scratch) for text in re.findall(r'"([^"]{30,})"', gloss)}
    chosen = np.random.default_rng(0).permutation(sorted(examples))[:2000]
    with h5py.File(locate("wordnet"), "r") as definitions:
        return {"train": definitions["train"][:], "test": _embed(chosen.tolist())}


def sift(scratch: Path, locate: Locate) -> Arrays:
    """Up to a million distinct SIFT descriptors of Debian's wallpaper photographs."""
    import cv2

    detector = cv2.SIFT.create(nfeatures=50_000, contrastThreshold=0.01)
    found = (detector.detectAndCompute(photo, None)[1] for photo in _photos(scratch, 2560, colour=False))
    rows = _distinct(np.vstack([part.astype(np.uint8) for part in found if part is not None]))
    return _split(np.random.default_rng(1).permutation(rows)[: 1_000_000 + _QUERIES])


def patches(scratch: Path, locate: Locate) -> Arrays:
    """An odd dimension: 7 x 7 colour patches of the same photographs, each less its mean brightness."""
    side, textured = 7, []
    for photo in _photos(scratch, 1280, colour=True):
        windows = np.lib.stride_tricks.sliding_window_view(photo, (side, side), (0, 1))[::side, ::side]
        tiles = windows.reshape(-1, 3, side * side)
        textured.append(tiles[tiles.std(2).mean(1) > 5].reshape(-1, 3 * side * side))  # no empty sky
    rows = np.random.default_rng(1).permutation(_distinct(np.vstack(textured)))[: 200_000 + _QUERIES]
    return _split(rows - rows.mean(1, keepdims=True, dtype=np.float32))


def tokens(scratch: Path, locate: Locate) -> Arrays:
    """768 dimensions: the token embeddings of Google's multilingual BERT."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    weights = hf_hub_download("google-bert/bert-base-multilingual-cased", "model.safetensors")
    with safe_open(weights, "numpy") as model:
        return _split(model.get_tensor("bert.embeddings.word_embeddings.weight"))


def words(scratch: Path, locate: Locate) -> Arrays:
    """Inner product with varied norms: a truncated SVD of word co-occurrence in the GCIDE dictionary.

    The inner product of two rows estimates their words' positive pointwise mutual information.
    """
    from scipy import sparse

    with gzip.open(
        _debian_share(scratch, "dict-gcide") / "dictd/gcide.dict.dz", "rt", encoding="latin-1"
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
    return _split(basis @ directions[:, :-201:-1] * np.sqrt(np.abs(strengths[:-201:-1])))


RECIPES: dict[str, tuple[str, Callable[[Path, Locate], Arrays]]] = {
    "sift": ("photo-sift-128-euclidean", sift),
    "wordnet": ("wordnet-minilm-384-angular", wordnet),
    "fashion": ("fashion-mnist-784-euclidean", fashion),
    "tokens": ("mbert-tokens-768-angular", tokens),
    "words": ("gcide-words-200-dot", words),
    "sentences": ("wordnet-sentences-384-angular", sentences),
    "patches": ("photo-patches-147-euclidean", patches),
}


def _debian_share(scratch: Path, *packages: str) -> Path:
    """The packages' /usr/share, unpacked under `scratch`."""
    subprocess.run(["apt-get", "-qq", "download", *packages], cwd=scratch, check=True)
    for archive in scratch.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", archive, scratch], check=True)
    return scratch / "usr/share"


def _split(rows: Array, labels: Array | None = None) -> Arrays:
    test, train = np.split(np.random.default_rng(0).permutation(len(rows)), [_QUERIES])
    arrays = {"train": rows[train], "test": rows[test]}
    return arrays if labels is None else arrays | {"train_labels": labels[train], "test_labels": labels[test]}


def _distinct(rows: Array) -> Array:
    """The distinct rows of a uint8 matrix, sorted."""
    width = rows.shape[1]
    return np.unique(rows.view(f"V{width}")).view(np.uint8).reshape(-1, width)


def _synsets(scratch: Path) -> Iterator[tuple[str, int, str]]:
    """The first word, lexicographer file and gloss of each WordNet entry."""
    folder = _debian_share(scratch, "wordnet-base") / "wordnet"
    entry = re.compile(r"^\d+ (\d+) \S+ \S+ (\S+) [^|]*\|(.*)$", re.MULTILINE)
    for part_of_speech in ("noun", "verb", "adj", "adv"):
        for topic, word, gloss in entry.findall((folder / f"data.{part_of_speech}").read_text("latin-1")):
            yield word.replace("_", " "), int(topic), gloss


def _embed(texts: list[str]) -> Array:
    """all-MiniLM-L6-v2's token states, summed over each text."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer, Truncation

    repository, batch = "Xenova/all-MiniLM-L6-v2", 64
    model = InferenceSession(hf_hub_download(repository, "onnx/model_quantized.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()

    def pooled(part: list[str]) -> Array:
        encoded = tokenizer.encode_batch(part, padding=Padding(), truncation=Truncation(48))
        ids, mask = np.array([(e.ids, e.attention_mask) for e in encoded], np.int64).swapaxes(0, 1)
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        return np.einsum("btd,bt->bd", states, mask)

    return np.vstack([pooled(texts[start : start + batch]) for start in range(0, len(texts), batch)])


def _photos(scratch: Path, longest_side: int, colour: bool) -> Iterator[Array]:
    """Each wallpaper once, from the largest of its files, shrunk to `longest_side`."""
    import cv2

    versions: dict[str, list[Path]] = {}
    for path in sorted(_debian_share(scratch, *_WALLPAPERS).rglob("*.jpg")):
        if not path.is_symlink():
            # Plasma keeps a picture's sizes in one folder; the others add the size to its name.
            folder, in_folder, _ = path.as_posix().partition("/contents/")
            picture = folder if in_folder else re.sub("_(3840|5640).*", "", path.stem)
            versions.setdefault(picture, []).append(path)
    for paths in versions.values():
        largest = max(paths, key=lambda path: path.stat().st_size)
        photo = cv2.imread(str(largest), cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE)
        scale = min(1.0, longest_side / max(photo.shape))
        yield cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
