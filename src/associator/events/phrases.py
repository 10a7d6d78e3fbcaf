"""The letter n-grams of windows, stored as layers of tokens.

A phrase is a run of consecutive words in a window, written "#first#second#third#". A window has
one phrase or, with `around`, one on each side of its center.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from ..core.matrices import compute_offsets, concatenate_ranges
from ..core.memory import require_memory
from ..core.parallel import split_range
from ..core.types import Bools, Ints
from ..data.names import RaggedCodes, TokenRuns
from ..data.windows import Windows
from ..io.columns import factorize_strings, join_names
from ..model.coding import Spelling
from .ngrams import require_no_boundary

_CHUNK_TOKENS = 2**20
_MIN_PHRASE_LENGTH = len("#a#")


@dataclass(frozen=True)
class PhraseWindows(Windows):
    """Windows with extra cues that belong to a whole phrase instead of one of its words.

    The extra cues are the phrase itself if it is shorter than n, and its final boundary if n is 1.
    The last two layers of `tokens` hold their row in `table`: the first layer at the phrase's last
    word, or the second layer at its first word. No two phrases use the same entry.
    """

    @override
    def get_runs(self, rows: Ints) -> TokenRuns:
        runs, layer_count = super().get_runs(rows), len(self.tokens)
        for side, run in enumerate(range(0, len(runs.starts), layer_count)):
            starts, stops = runs.starts[run], runs.stops[run]
            is_second, indices = _locate_entries(self.contexts, side, starts, stops)
            for layer, is_used in (layer_count - 2, ~is_second), (layer_count - 1, is_second):
                runs.starts[run + layer] = indices
                runs.stops[run + layer] = indices + (is_used & (starts < stops))
        return runs


def _locate_entries(contexts: Ints, side: int, starts: Ints, stops: Ints) -> tuple[Bools, Ints]:
    """Return whether each phrase's entry is in the second phrase layer, and its index there."""
    is_second = (contexts[contexts.searchsorted(stops)] == stops) | (side == 1)
    return is_second, np.where(is_second, starts, np.maximum(stops - 1, 0))


def _iterate_phrases(windows: Windows) -> Iterator[tuple[int, Ints, Ints]]:
    """Yield the side, starts and stops of the non-empty phrases of `windows`, in chunks."""
    for chunk in split_range(len(windows), _CHUNK_TOKENS):
        _, starts, stops = windows.get_runs(np.arange(chunk.start, chunk.stop))
        for side, is_nonempty in enumerate(starts < stops):
            yield side, starts[side, is_nonempty], stops[side, is_nonempty]


class _PhraseStatistics(NamedTuple):
    max_length: int  # of a phrase, in characters including boundaries
    max_word_count: int  # of a phrase
    short_phrases: list[tuple[int, Ints, Ints]]  # shorter than n, from `_iterate_phrases`


def _measure_phrases(windows: Windows, n: int) -> _PhraseStatistics:
    if n <= _MIN_PHRASE_LENGTH:  # no phrase is shorter than n, so skip the scan
        return _PhraseStatistics(n, n, [])
    word_lengths = np.array([len(word) + 1 for word in windows.names], np.int32)
    offsets = compute_offsets(word_lengths[windows.tokens[0]])
    max_length, max_word_count, short_phrases = 0, 1, []
    for side, starts, stops in _iterate_phrases(windows):
        lengths = offsets[stops] - offsets[starts] + 1
        max_length = max(max_length, int(lengths.max(initial=0)))
        max_word_count = max(max_word_count, int((stops - starts).max(initial=0)))
        if (is_short := lengths < n).any():
            short_phrases.append((side, starts[is_short], stops[is_short]))
    return _PhraseStatistics(max_length, max_word_count, short_phrases)


class _Prefix(NamedTuple):
    """The characters before a word. N-grams that cross the word boundary start in them."""

    text: str
    start_count: int  # the number of start offsets, all within the earliest word


def _find_unique(codes: Ints, code_count: int) -> tuple[Ints, Ints]:
    """Return `np.unique_inverse(codes)`, without sorting if `code_count` is small."""
    if code_count > len(codes):
        return np.unique_inverse(codes)
    is_present = np.bincount(codes) > 0
    return np.flatnonzero(is_present), compute_offsets(is_present)[codes]


def _join_adjacent[Left, Joined: Hashable](
    predecessors: tuple[list[Left], Ints],
    words: tuple[list[str], Ints],
    join: Callable[[Left, str], Joined],
    codes: Ints,
) -> tuple[list[Joined], Ints]:
    """Apply `join` to adjacent tokens, and return (unique values, codes). `codes` must be zeros."""
    (left_values, left_codes), (right_values, right_codes) = predecessors, words
    index: dict[Joined, int] = {}
    for chunk in split_range(len(codes) - 1, _CHUNK_TOKENS):
        next_chunk = slice(chunk.start + 1, chunk.stop + 1)
        pairs = left_codes[chunk].astype(np.int64) * len(right_values) + right_codes[next_chunk]
        unique_pairs, inverse = _find_unique(pairs, len(left_values) * len(right_values))
        lefts, rights = (part.tolist() for part in np.divmod(unique_pairs, len(right_values)))
        values = (join(left_values[i], right_values[j]) for i, j in zip(lefts, rights, strict=True))
        codes[next_chunk] = np.array([index.setdefault(x, len(index)) for x in values])[inverse]
    return list(index), codes


def _encode_tokens[T: Hashable](values: list[T], word_codes: Ints) -> tuple[list[T], Ints]:
    """Return the unique `values` and each token's code among them. Each word has one value."""
    value_index: dict[T, int] = {}
    value_codes = np.array([value_index.setdefault(value, len(value_index)) for value in values])
    return list(value_index), value_codes.astype(np.min_scalar_type(len(value_index)))[word_codes]


def _fill_crossing_layers(
    layers: Ints, contexts: Ints, words: list[str], sizes: list[int], rows: list[Sequence[str]]
) -> None:
    """Fill layers[k] with the n-grams that start k words earlier, and append them to `rows`."""
    max_overlap = max(sizes) - 2  # characters of an n-gram on one side of an inner boundary
    boundary, empty_prefix = words[0][0], _Prefix("", 0)

    def list_ngrams(prefix: _Prefix, head: str) -> tuple[str, ...]:
        text, starts = prefix.text + head, range(prefix.start_count)
        return tuple(
            text[i : i + n] for n in sizes for i in starts if len(prefix.text) < i + n <= len(text)
        )

    def extend_prefix(prefix: _Prefix, head: str) -> _Prefix:
        text = prefix.text + head
        is_complete_word = prefix.start_count and head.endswith(boundary)
        is_extendable = is_complete_word and len(text) - prefix.start_count <= max_overlap
        return _Prefix(text, prefix.start_count) if is_extendable else empty_prefix

    heads = _encode_tokens([word[1 : 1 + max_overlap] for word in words], layers[0])
    tails, tail_codes = _encode_tokens([word[-max_overlap - 1 :] for word in words], layers[0])
    prefixes = [_Prefix(tail, len(tail) - 1) for tail in tails], tail_codes
    for distance in range(1, len(layers)):
        ngrams, _ = _join_adjacent(prefixes, heads, list_ngrams, layers[distance])
        layers[distance] += len(rows)
        rows += ngrams or [()]
        if distance + 1 < len(layers):
            prefixes = _join_adjacent(prefixes, heads, extend_prefix, np.zeros_like(layers[0]))
            # No window crosses the end of a context, so a prefix ends there.
            prefixes[1][contexts[1:-1] - 1] = len(prefixes[0])
            prefixes[0].append(empty_prefix)


def build_ngram_windows(windows: Windows, spelling: Spelling) -> Windows:
    """Convert windows of words to windows of n-grams."""
    require_no_boundary(windows.names, spelling)
    sizes, boundary, word_indices = spelling.sizes, spelling.boundary, windows.tokens[0]
    padded_words = [boundary + word + boundary for word in windows.names]
    # Adjacent words have one boundary between them, so a word's unigrams omit its closing one.
    final_boundary = [boundary] if sizes[0] == 1 and windows.has_repeats else []
    trims = [(n, n - 1 + (n == 1 and windows.has_repeats)) for n in sizes]
    rows: list[Sequence[str]] = [
        [word[i : i + n] for n, trim in trims for i in range(len(word) - trim)]
        for word in padded_words
    ]
    statistics = _measure_phrases(windows, sizes[-1])
    crossing_sizes = [n for n in sizes if _MIN_PHRASE_LENGTH <= n <= statistics.max_length]
    ngram_layer_count = min((max(crossing_sizes, default=1) + 1) // 2, statistics.max_word_count)
    has_phrase_layers = bool(final_boundary or statistics.short_phrases)
    shape = ngram_layer_count + 2 * has_phrase_layers, len(word_indices)
    require_memory(4 * shape[0] * shape[1], "The n-grams of the windows", "Use a smaller `n`.")
    layers = np.zeros(shape, np.uint32)
    layers[0] = word_indices
    if ngram_layer_count > 1:
        ngram_layers = layers[:ngram_layer_count]
        _fill_crossing_layers(ngram_layers, windows.contexts, padded_words, crossing_sizes, rows)
    if not has_phrase_layers:
        return replace(windows, table=RaggedCodes.from_rows(rows), tokens=layers)
    layers[-2:] = len(rows)
    rows.append(final_boundary)
    for side, starts, stops in statistics.short_phrases:
        word_counts = stops - starts
        codes = word_indices[concatenate_ranges(starts, word_counts)]
        words = RaggedCodes(windows.names, compute_offsets(word_counts), codes)
        phrase_texts = boundary + join_names(words, boundary) + boundary
        phrases, phrase_indices = factorize_strings(phrase_texts)
        is_second, indices = _locate_entries(windows.contexts, side, starts, stops)
        layers[np.where(is_second, -1, -2), indices] = len(rows) + phrase_indices
        texts = phrases.to_list()
        rows += [final_boundary + [text for n in sizes if n > len(text)] for text in texts]
    return _rebuild_windows(PhraseWindows, windows, RaggedCodes.from_rows(rows), layers)


def _rebuild_windows(
    cls: type[Windows], source: Windows, table: RaggedCodes, layers: Ints
) -> Windows:
    return cls(table, layers, source.contexts, source.shape, source.words, source.has_repeats)


def stack_windows(parts: list[Windows]) -> Windows:
    """Concatenate windows that may have different layers, padding with empty layers."""
    ngram_counts = [len(part.tokens) - 2 * isinstance(part, PhraseWindows) for part in parts]
    has_phrase_layers = any(isinstance(part, PhraseWindows) for part in parts)
    window_class = PhraseWindows if has_phrase_layers else Windows
    layer_count = max(ngram_counts) + 2 * has_phrase_layers

    def pad_layers(part: Windows, ngram_count: int) -> Windows:
        missing_count = layer_count - len(part.tokens)
        if not missing_count:
            return part
        table = RaggedCodes.concatenate([part.table, RaggedCodes.from_rows([()])])
        layers = np.insert(part.tokens, [ngram_count] * missing_count, len(part.table), axis=0)
        return _rebuild_windows(window_class, part, table, layers)

    return Windows.concatenate([*map(pad_layers, parts, ngram_counts)])
