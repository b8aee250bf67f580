"""How the named data sets are made, from Debian packages (no root needed) and Hugging Face models.

A recipe gets a scratch folder and a function that finds another set's file, and returns the arrays to save.
"""

from collections.abc import Callable
from pathlib import Path

from . import images, sound, texts
from .common import Arrays, Locate

# Each set's short name, the stem of its file, and its recipe.
RECIPES: dict[str, tuple[str, Callable[[Path, Locate], Arrays]]] = {
    "sift": ("photo-sift-128-euclidean", images.sift),
    "wordnet": ("wordnet-minilm-384-angular", texts.wordnet),
    "phrases": ("phrases-minilm-384-angular", texts.phrases),
    "fashion": ("fashion-mnist-784-euclidean", images.fashion),
    "tokens": ("mbert-tokens-768-angular", texts.tokens),
    "words": ("gcide-words-200-dot", texts.words),
    "sentences": ("wordnet-sentences-384-angular", texts.sentences),
    "patches": ("photo-patches-147-euclidean", images.patches),
    "tiles": ("photo-tiles-64-euclidean", images.tiles),
    "speech": ("asterisk-speech-256-euclidean", sound.speech),
    "glyphs": ("cjk-glyphs-576-angular", images.glyphs),
}
# These show how the index does on data that it was not developed on. Never use them to choose a default.
HELD_OUT = ("speech", "glyphs")
