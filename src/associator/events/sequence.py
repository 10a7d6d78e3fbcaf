"""`EventSequence`: the internal representation of `Events`, and the operations on it."""

__lazy_modules__ = ["associator.backends.cpu.events.event_deltas"]  # Numba loads slowly

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ..backends.cpu.events.event_deltas import compute_name_statistics, iterate_norms
from ..core.errors import DataError
from ..core.memory import require_memory
from ..core.parallel import split_range
from ..core.types import Bools, Floats, Index, Ints
from ..data.names import RaggedCodes, renumber_by_occurrence
from ..data.windows import Windows
from ..engines.event_problem import EventMatrix
from ..io.eventfile import EventRows
from ..model.coding import Spelling
from .ngrams import infer_spelling, require_same_spelling
from .phrases import stack_windows

type EventNames = RaggedCodes | Windows
type NameField = Literal["cues", "outcomes"]

_CHUNK_RECORDS = 2**16
_BYTES_PER_NAME = 40  # of a materialized event, over all the copies that training makes


@dataclass(frozen=True)
class EventSequence:
    """An ordered sequence of records, each the index of a unique event with a frequency.

    `cues` and `outcomes` list only the names that occur, in order of first occurrence.
    """

    cues: EventNames  # one row per unique event
    outcomes: EventNames
    order: Ints  # the unique event of each record
    frequency: Floats | None = None  # one value per record
    fraction_location: str | None = None  # describes the first non-integer frequency
    recorded_spelling: Spelling | None = None  # set if this package built the cues from words
    features: tuple[str, ...] = ()  # the table columns that the outcomes came from
    is_word_list: bool = False  # the order of a word list is arbitrary

    @cached_property
    def spelling(self) -> Spelling | None:
        return self.recorded_spelling or infer_spelling(self.cues.names)

    @property
    def event_count(self) -> float:
        return len(self.order) if self.frequency is None else float(self.frequency.sum())

    def drop_unused_entries(self) -> Self:
        """Drop unreferenced unique events and names, and sort the rest by first occurrence."""
        if not len(self.order):
            raise DataError("There are no events.")
        if isinstance(self.cues, Windows):
            cues, outcomes = (drop_unused_names(x, self.order) for x in (self.cues, self.outcomes))
            return replace(self, cues=cues, outcomes=outcomes)
        rows, order = renumber_by_occurrence(self.order, len(self.cues))
        cues, outcomes = (x.take(rows).drop_unused_names() for x in (self.cues, self.outcomes))
        return replace(self, cues=cues, outcomes=outcomes, order=order)

    def select_records(self, index: Index | Bools) -> Self:
        frequency = None if self.frequency is None else self.frequency[index]
        has_fraction = frequency is not None and (frequency % 1).any()
        location = self.fraction_location if has_fraction else None
        events = replace(self, order=self.order[index], frequency=frequency)
        return replace(events, fraction_location=location).drop_unused_entries()

    def drop_zero_frequency(self) -> Self:
        """Drop the records of frequency 0, and the names that occur only in them."""
        if self.frequency is None or self.frequency.all():
            return self
        return self.select_records(self.frequency > 0)

    def require_integer_frequency(self) -> None:
        if self.fraction_location:
            raise DataError(
                f"{self.fraction_location}, but a frequency must be an integer to repeat an event.",
                "Round the frequencies, or use equilibrium, which treats them as weights.",
            )

    def sum_frequencies(self) -> Floats:
        """Return the total frequency of each unique event."""
        return np.bincount(self.order, self.frequency, len(self.cues)).astype(float)

    def expand_repeats(self) -> Self:
        """Replace each record of frequency f by f records."""
        self.require_integer_frequency()
        if self.frequency is None:
            return self
        hint = "Scale the frequencies down, or use expected, which does not depend on their order."
        require_memory(_BYTES_PER_NAME * self.event_count, f"{self.event_count:,.0f} events", hint)
        order = self.order.repeat(self.frequency.astype(np.int64))
        return replace(self, order=order, frequency=None)

    def shuffle_repeats(self, seed: int | None) -> Self:
        """Shuffle all repeats. The names keep their order until `drop_unused_entries`."""
        order = np.random.default_rng(seed).permutation(self.expand_repeats().order)
        return replace(self, order=order, frequency=None, is_word_list=False)

    def iterate_chunks(self) -> Iterator[EventRows]:
        """Yield chunks of records, with any windows materialized."""
        has_many_repeats = 8 * len(self.cues) < len(self.order)
        for chunk in split_range(len(self.order), _CHUNK_RECORDS * (8 if has_many_repeats else 1)):
            rows, order = np.unique_inverse(self.order[chunk])
            frequency = None if self.frequency is None else self.frequency[chunk]
            yield EventRows(self.cues.take(rows), self.outcomes.take(rows), order, frequency)

    def to_rows(self) -> EventRows:
        """Return all records, with any windows materialized."""
        if isinstance(self.cues, RaggedCodes) and isinstance(self.outcomes, RaggedCodes):
            return EventRows(self.cues, self.outcomes, self.order, self.frequency)
        sample = next(self.iterate_chunks())
        names_per_record = (len(sample.cues.codes) + len(sample.outcomes.codes)) / len(sample.order)
        byte_count = _BYTES_PER_NAME * names_per_record * len(self.order)
        description = f"Listing the cues of {len(self.order):,} windows"
        require_memory(byte_count, description, "Use a slice of the events.")
        chunks = [self.order[chunk] for chunk in split_range(len(self.order), _CHUNK_RECORDS)]
        sides = self.cues, self.outcomes
        cues, outcomes = (RaggedCodes.concatenate([*map(rows.take, chunks)]) for rows in sides)
        return EventRows(cues, outcomes, np.arange(len(self.order), dtype=np.uint32))

    def materialize_windows(self) -> Self:
        """Replace windows over a text by an explicit list of names for each event."""
        cues, outcomes, order, *_ = self.to_rows()
        return replace(self, cues=cues, outcomes=outcomes, order=order)

    def count_names(self, rows: EventNames) -> Floats:
        """Return the number of events that contain each name of `rows`."""
        if isinstance(rows, RaggedCodes):
            return self.sum_frequencies() @ rows.to_csr(True)
        statistics = compute_name_statistics(EventMatrix(rows, is_binary=True), self.order)
        return statistics.counts.astype(float)

    def has_names(self, rows: EventNames, names: Iterable[str] | None = None) -> Bools:
        """Return whether each record has one of `names` in `rows`. None matches every name."""
        rows = rows if names is None else rows.recode_names(list(names))
        if isinstance(rows, RaggedCodes):
            return (rows.lengths > 0)[self.order]
        chunks = iterate_norms(EventMatrix(rows, is_binary=True), self.order, None)
        return np.concatenate([norms > 0 for norms in chunks])


def drop_unused_names(rows: EventNames, order: Ints) -> EventNames:
    """Keep the names that occur in the events `order`, in order of first occurrence."""
    statistics = compute_name_statistics(EventMatrix(rows, is_binary=True), order)
    return rows.recode_names([rows.names[i] for i in statistics.occurrence_order.tolist()])


def _concatenate_names(parts: list[EventNames]) -> EventNames:
    """Concatenate `parts`, which must be all windows or all materialized."""
    if windows := [part for part in parts if isinstance(part, Windows)]:
        return stack_windows(windows)
    return RaggedCodes.concatenate([part.table for part in parts])


def concatenate_sequences(left: EventSequence, right: EventSequence) -> EventSequence:
    require_same_spelling(right.spelling, left.spelling, "the preceding events")
    parts: Sequence[EventSequence] = left, right
    layouts = {
        (part.cues.shape, part.cues.has_repeats)
        if isinstance(part.cues, Windows) and isinstance(part.outcomes, Windows)
        else None
        for part in parts
    }
    if len(layouts) > 1 or None in layouts:
        left, right = parts = left.materialize_windows(), right.materialize_windows()
    frequency = None
    if left.frequency is not None or right.frequency is not None:
        arrays = [np.ones(len(x.order)) if x.frequency is None else x.frequency for x in parts]
        frequency = np.concatenate(arrays)
    return EventSequence(
        cues=_concatenate_names([left.cues, right.cues]),
        outcomes=_concatenate_names([left.outcomes, right.outcomes]),
        order=np.concatenate([left.order, right.order + np.uint32(len(left.cues))]),
        frequency=frequency,
        fraction_location=left.fraction_location or right.fraction_location,
        recorded_spelling=left.recorded_spelling or right.recorded_spelling,
        features=tuple(dict.fromkeys(left.features + right.features)),
        is_word_list=left.is_word_list and right.is_word_list,
    ).drop_unused_entries()
