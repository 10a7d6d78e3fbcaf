"""Windows over a text, stored implicitly as the token sequence.

Nearly all windows of a corpus are unique, so their cue lists would not fit in memory. A window is
therefore only an index, and its names are looked up from its tokens on demand.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ..core.matrices import compute_offsets, concatenate_ranges
from ..core.types import Ints
from .names import RaggedCodes, TokenRuns


class WindowShape(NamedTuple):
    """How contexts are split into windows. Its repr is part of a store's fingerprint.

    sliding: `before + 1` words, with shorter windows at both ends of each context
    around: a window for each word, with up to `before` and `after` neighbors
    whole: a window for each context
    """

    kind: Literal["sliding", "around", "whole"]
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Windows:
    """The cues, or the outcomes, of every window of a text, with the interface of ragged codes."""

    table: RaggedCodes  # the names of each token
    # tokens[0] has a row of `table` for each word of the text. tokens[k] has one for the n-grams
    # that end in that word and begin k words earlier.
    tokens: Ints
    contexts: Ints  # the start offset of each context, then the word count
    shape: WindowShape
    words: Literal["all", "centre", "neighbours"] = "all"  # which words of a window are used
    has_repeats: bool = False  # whether duplicate names in a window are kept

    @property
    def names(self) -> list[str]:
        return self.table.names

    @cached_property
    def _window_offsets(self) -> Ints:
        """The index of each context's first window, then the window count."""
        lengths = np.diff(self.contexts)
        if self.shape.kind == "whole":
            return np.arange(len(self.contexts))
        if self.shape.kind == "sliding":
            lengths += np.minimum(lengths - 1, self.shape.before)
        return compute_offsets(lengths)

    def __len__(self) -> int:
        return int(self._window_offsets[-1])

    @property
    def max_length(self) -> int:
        """An upper bound on the number of names in a window."""
        kind, before, after = self.shape
        word_count = np.diff(self.contexts).max() if kind == "whole" else before + 1 + after
        lengths = self.table.lengths.astype(np.int32)
        return int(word_count) * sum(int(lengths[layer].max()) for layer in self.tokens)

    def _compute_bounds(self, rows: Ints) -> list[tuple[Ints, Ints]]:
        """Return the start and stop offsets of each range of words that the windows `rows` use."""
        context = np.searchsorted(self._window_offsets, rows.astype(np.int64), "right") - 1
        start, end = self.contexts[context], self.contexts[context + 1]
        if self.shape.kind == "whole":
            return [(start, end)]
        word = start + rows - self._window_offsets[context]
        if self.shape.kind == "sliding":
            before = np.minimum(end - start - 1, self.shape.before)
            return [(np.maximum(word - before, start), np.minimum(word + 1, end))]
        if self.words == "centre":
            return [(word, word + 1)]
        left, right = word - self.shape.before, word + 1 + self.shape.after
        return [(np.maximum(left, start), word), (word + 1, np.minimum(right, end))]

    def get_runs(self, rows: Ints) -> TokenRuns:
        bounds = self._compute_bounds(rows)
        lags = range(len(self.tokens))
        starts = [np.minimum(start + lag, stop) for start, stop in bounds for lag in lags]
        stops = [stop for _, stop in bounds for _ in lags]
        return TokenRuns(self.tokens, np.array(starts), np.array(stops))

    def take(self, rows: Ints) -> RaggedCodes:
        """Materialize the windows `rows`."""
        runs = self.get_runs(rows)
        lengths = runs.stops - runs.starts
        offsets = compute_offsets(lengths.T.ravel())
        tokens = np.empty(offsets[-1], np.uint32)
        for run in range(len(lengths)):
            source = concatenate_ranges(runs.starts[run], lengths[run])
            destination = concatenate_ranges(offsets[run : -1 : len(lengths)], lengths[run])
            tokens[destination] = self.tokens[run % len(self.tokens), source]
        token_rows = self.table.take(tokens)
        row_offsets = token_rows.offsets[offsets[:: len(lengths)]]
        result = RaggedCodes(self.names, row_offsets, token_rows.codes)
        return result if self.has_repeats else result.drop_duplicates()

    def recode_names(self, names: list[str], new_codes: Ints | None = None) -> "Windows":
        return replace(self, table=self.table.recode_names(names, new_codes))

    @property
    def layout(self) -> tuple[object, ...]:
        """The settings that two `Windows` must share to be concatenated."""
        return self.shape, self.words, self.has_repeats, len(self.tokens)

    @classmethod
    def concatenate(cls, parts: list["Windows"]) -> "Windows":
        offsets = compute_offsets(np.array([len(part.table) for part in parts])).tolist()
        tokens = [part.tokens + offset for part, offset in zip(parts, offsets, strict=False)]
        table = RaggedCodes.concatenate([part.table for part in parts])
        contexts = compute_offsets(np.concatenate([np.diff(part.contexts) for part in parts]))
        return replace(parts[0], table=table, tokens=np.hstack(tokens), contexts=contexts)
