"""A data set made from sound."""

from pathlib import Path

import numpy as np
from scipy.io import wavfile

from tash_index.base.arrays import Array

from .common import QUERIES, Arrays, Locate, debian_share

_PACKAGES = [f"asterisk-core-sounds-{language}-wav" for language in ("en", "es", "fr", "it", "ru")]
_RATE = 8000  # samples a second
_FRAME = 256  # samples: 32 ms
_HOP = 80  # samples: 10 ms
_BANDS = 32
_FRAMES_PER_ROW = 8
_FRAMES_BETWEEN_ROWS = 3
_SILENCE = 200  # the root mean square of a 16-bit signal, about 44 dB below full scale
_QUERY_RECORDINGS = 150


def speech(scratch: Path, locate: Locate) -> Arrays:
    """Log-mel spectrograms of a tenth of a second, from Asterisk's spoken prompts in five languages.

    Rows of one recording overlap, so the queries come from recordings that give no row.
    """
    paths = sorted(path for path in debian_share(scratch, *_PACKAGES).rglob("*.wav") if not path.is_symlink())
    filters = _mel_filters()
    rng = np.random.default_rng(0)
    recordings = [_snippets(wavfile.read(paths[i])[1], filters) for i in rng.permutation(len(paths))]
    return {
        "train": rng.permutation(np.unique(np.vstack(recordings[_QUERY_RECORDINGS:]), axis=0)),
        "test": rng.permutation(np.vstack(recordings[:_QUERY_RECORDINGS]))[:QUERIES],
    }


def _mel_filters() -> Array:
    """Triangles spaced evenly on the mel scale: (frequencies, bands)."""
    mels = np.log1p(np.fft.rfftfreq(_FRAME, 1 / _RATE) / 700)
    centres, spacing = np.linspace(0, mels[-1], _BANDS + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / spacing)


def _snippets(signal: Array, filters: Array) -> Array:
    """The spectrograms of a recording's stretches that are not silent: (rows, frames * bands)."""
    windows = np.lib.stride_tricks.sliding_window_view
    padded = np.pad(signal.astype(np.float32), (0, _FRAME + _FRAMES_PER_ROW * _HOP))
    frames = windows(padded, _FRAME)[::_HOP]
    spectrogram = np.log1p(np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2 @ filters)
    rows = windows(spectrogram, _FRAMES_PER_ROW, axis=0)[::_FRAMES_BETWEEN_ROWS]
    loudness = windows(frames.std(1), _FRAMES_PER_ROW)[::_FRAMES_BETWEEN_ROWS].mean(1)
    return rows[loudness > _SILENCE].reshape(-1, _FRAMES_PER_ROW * _BANDS).astype(np.float32)
