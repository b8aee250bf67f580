"""Data sets made from pictures."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tash_index.base.arrays import Array

from .common import QUERIES, Arrays, Locate, debian_share, split

_WALLPAPERS = (
    "mate-backgrounds",
    "plasma-workspace-wallpapers",
    "ukui-wallpapers",
    "lomiri-wallpapers-16.04",
    "lomiri-wallpapers-20.04",
)
_FONTS = (
    "fonts-noto-cjk",
    "fonts-wqy-zenhei",
    "fonts-arphic-ukai",
    "fonts-arphic-uming",
    "fonts-droid-fallback",
)
_IDEOGRAPHS = range(0x4E00, 0x9FA6)  # the 20,902 of Unicode 1.1, which all these fonts cover
_LEAST_CONTRAST = 5  # in grey levels; it leaves out empty sky


def fashion(scratch: Path, locate: Locate) -> Arrays:
    """The pixels of Zalando's Fashion-MNIST, labelled by garment."""
    folder = debian_share(scratch, "dataset-fashion-mnist") / "datasets/fashion-mnist"

    def values(pattern: str, header_bytes: int) -> Array:
        with gzip.open(next(folder.glob(pattern))) as file:
            return np.frombuffer(file.read()[header_bytes:], np.uint8)

    return {
        "train": values("train-images*", 16).reshape(-1, 28 * 28),
        "test": values("t10k-images*", 16).reshape(-1, 28 * 28),
        "train_labels": values("train-labels*", 8),
        "test_labels": values("t10k-labels*", 8),
    }


def sift(scratch: Path, locate: Locate) -> Arrays:
    """Up to a million distinct SIFT descriptors of Debian's wallpaper photographs."""
    import cv2

    detector = cv2.SIFT.create(nfeatures=50_000, contrastThreshold=0.01)
    found = (detector.detectAndCompute(photo, None)[1] for photo in _photos(scratch, 2560, colour=False))
    rows = _distinct(np.vstack([part.astype(np.uint8) for part in found if part is not None]))
    return split(np.random.default_rng(1).permutation(rows)[: 1_000_000 + QUERIES])


def patches(scratch: Path, locate: Locate) -> Arrays:
    """An odd dimension: 7 x 7 colour patches of the same photographs."""
    return split(_patches(_photos(scratch, 1280, colour=True), side=7, stride=7, most=200_000 + QUERIES))


def tiles(scratch: Path, locate: Locate) -> Arrays:
    """Five million rows: 8 x 8 grey patches of the same photographs at full size, overlapping by half."""
    queries = 1000  # each costs a search of all the rows
    rows = _patches(_photos(scratch, 8192, colour=False), side=8, stride=4, most=5_000_000 + queries)
    return split(rows, queries=queries)


def glyphs(scratch: Path, locate: Locate) -> Arrays:
    """The Chinese characters of eight typefaces, drawn in 24 x 24 pixels."""
    from PIL import Image, ImageDraw, ImageFont

    side = 24
    drawn = []
    for path in sorted((debian_share(scratch, *_FONTS) / "fonts").rglob("*.tt[cf]")):
        font = ImageFont.truetype(path, side - 1, layout_engine=ImageFont.Layout.BASIC)
        for code in _IDEOGRAPHS:
            image = Image.new("L", (side, side))
            ImageDraw.Draw(image).text((side // 2, side // 2), chr(code), 255, font, anchor="mm")
            drawn.append(image.tobytes())
    rows = _distinct(np.frombuffer(b"".join(drawn), np.uint8).reshape(-1, side * side))
    return split(rows[rows.any(1)])


def _patches(photos: Iterator[Array], side: int, stride: int, most: int) -> Array:
    """At most `most` distinct squares, each less its mean: (rows, colours * side²)."""
    textured = []
    for photo in photos:
        windows = np.lib.stride_tricks.sliding_window_view(np.atleast_3d(photo), (side, side), (0, 1))
        squares = windows[::stride, ::stride].reshape(-1, windows.shape[2], side * side)
        kept = squares[squares.std(2).mean(1) > _LEAST_CONTRAST]
        textured.append(kept.reshape(-1, windows.shape[2] * side * side))
    distinct = _distinct(np.vstack(textured))
    rows = distinct[np.random.default_rng(1).permutation(len(distinct))[:most]]
    return rows - rows.mean(1, keepdims=True, dtype=np.float32)


def _distinct(rows: Array) -> Array:
    """The distinct rows of a uint8 matrix, sorted."""
    width = rows.shape[1]
    return np.unique(rows.view(f"V{width}")).view(np.uint8).reshape(-1, width)


def _photos(scratch: Path, longest_side: int, colour: bool) -> Iterator[Array]:
    """Each wallpaper once, from the largest of its files, shrunk to `longest_side`."""
    import cv2

    versions: dict[str, list[Path]] = {}
    for path in sorted(debian_share(scratch, *_WALLPAPERS).rglob("*.jpg")):
        if not path.is_symlink():
            # Plasma keeps a picture's sizes in one folder; the others add the size to its name.
            folder, in_folder, _ = path.as_posix().partition("/contents/")
            picture = folder if in_folder else re.sub("_(3840|5640).*", "", path.stem)
            versions.setdefault(picture, []).append(path)
    for paths in versions.values():
        largest = max(paths, key=lambda path: path.stat().st_size)
        photo = cv2.imread(str(largest), cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE)
        if photo is None:
            raise OSError(f"cannot read the picture {largest}")
        scale = min(1.0, longest_side / max(photo.shape))
        yield cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
