"""Conversion of a text's tokens to events, one per word or window."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from ..core.arguments import validate_choice, validate_integer
from ..core.errors import DataError
from ..core.literals import ContextUnit
from ..core.parallel import map_parallel, split_range
from ..core.types import Bools
from ..data.names import RaggedCodes
from ..data.windows import Windows, WindowShape
from ..model.coding import Spelling
from .ngrams import build_cue_rows
from .phrases import build_ngram_windows
from .sequence import EventSequence, drop_unused_names
from .tokens import Tokens

_MAX_WINDOW_WORDS = 100_000
_UNITS_BY_SIZE = "line", "paragraph", "document"


def parse_window(
    window: int | ContextUnit, around: Sequence[int] | None, context: ContextUnit
) -> tuple[WindowShape | None, ContextUnit]:
    """Validate the window arguments. The shape is None if each word is one event."""
    validate_choice("`context`", context, get_args(ContextUnit))
    if around is not None:
        if window != 1:
            raise DataError("Pass either `window` or `around`, not both.")
        if np.shape(around) != (2,):
            raise DataError(f"`around` must be two integers (before, after), not {around!r}.")
        before, after = (
            validate_integer("Each of `around`", count, 0, _MAX_WINDOW_WORDS) for count in around
        )
        validate_integer("The sum of `around`", before + after)
        return WindowShape("around", before, after), context
    if isinstance(window, str):
        validate_choice("`window`, if not an integer,", window, get_args(ContextUnit))
        return WindowShape("whole"), min(window, context, key=_UNITS_BY_SIZE.index)
    width = validate_integer("`window`", window, 1, _MAX_WINDOW_WORDS)
    return (WindowShape("sliding", width - 1), context) if width > 1 else (None, "document")


def convert_tokens(
    tokens: Tokens, spelling: Spelling, shape: WindowShape | None, has_repeats: bool
) -> EventSequence:
    words = RaggedCodes.from_singletons(tokens.words)
    if shape is None:
        word_cues = build_cue_rows(tokens.words, spelling)
        return EventSequence(word_cues, words, tokens.codes, recorded_spelling=spelling)
    windows = Windows(words, tokens.codes[None], tokens.contexts, shape, has_repeats=has_repeats)
    cue_words = outcomes = windows
    if shape.kind == "around":
        cue_words, outcomes = replace(windows, words="neighbours"), replace(windows, words="centre")
    cues = build_ngram_windows(cue_words, spelling) if spelling.sizes else cue_words
    order = np.arange(len(cues), dtype=np.uint32)
    if shape.kind == "around":  # as in pyndl, a word without neighbors yields no event
        events = EventSequence(cues, outcomes, order, recorded_spelling=spelling)
        return events.select_records(_find_nonempty_windows(cue_words))
    # The words are already in order of first occurrence, but their n-grams are not.
    sorted_cues = drop_unused_names(cues, order) if spelling.sizes else cues
    return EventSequence(sorted_cues, outcomes, order, recorded_spelling=spelling)


def _find_nonempty_windows(windows: Windows) -> Bools:
    def check_chunk(rows: slice) -> Bools:
        _, starts, stops = windows.get_runs(np.arange(rows.start, rows.stop))
        return np.asarray((starts < stops).any(axis=0))

    return np.concatenate(map_parallel(check_chunk, split_range(len(windows), 2**16)))
