"""Numbers that look random and depend only on their keys, so that no rank count or batch changes them."""

import numpy as np


def scrambled(words: np.ndarray) -> np.ndarray:
    """Hash each uint64 of an array with SplitMix64, so that similar words give unrelated ones."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def keyed_noise(ids: np.ndarray, count: int, *keys: int) -> np.ndarray:
    """Return (ids, count) N(0, 1) numbers, each a function of the keys, its row's id and its column alone."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = scrambled(state + np.uint64(key % 2**64))
    bits = scrambled(scrambled(state + ids.astype(np.uint64))[:, None] + np.arange(count, dtype=np.uint64))
    # Box and Muller's transform of the two halves of each word
    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
    return radius * np.cos(bits.astype(np.uint32) * (2 * np.pi / 2**32))
