"""Name lookup, and ragged lists of names that are stored as integer codes."""

__lazy_modules__ = ["scipy.sparse"]

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ..core.errors import DataError, format_list
from ..core.matrices import compute_offsets, concatenate_ranges
from ..core.types import Csr, Index, Ints

to_nfc = partial(unicodedata.normalize, "NFC")  # the form in which all names are compared

_SPACING = re.compile(r"[\s_\u200b\ufeff]")


def casefold_name(name: str) -> str:
    """Return `name` case-folded, without whitespace and underscores."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold())


def find_near_duplicates(names: Iterable[str]) -> list[str]:
    """Return the names that differ from another only in case, spacing or outer punctuation."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(casefold_name(name).strip(".,;\0"), []).append(name)
    return [name for key, group in groups.items() if key and len(group) > 1 for name in group]


def resolve_index(name: object, names: Sequence[object], description: str) -> int:
    """Return the index of `name`: a name, an index, or the value part of a column=value name."""
    if isinstance(name, str):
        with suppress(ValueError):
            return names.index(to_nfc(name))
        if len(matches := group_by_value(names).get(to_nfc(name), [])) > 1:
            match_list = format_list(matches)
            raise DataError(f"The {description} {name!r} is ambiguous: it matches {match_list}.")
        if matches:
            return names.index(matches[0])
        name = int(name) if name.isdecimal() and not isinstance(names[0], str) else name
    if isinstance(name, int | np.integer) and not isinstance(name, bool):
        if name in names:
            return names.index(name)
        if 0 <= name < len(names):
            return int(name)
    raise DataError(f"There is no {description} {name!r}. Valid names are {format_list(names)}.")


def group_by_value(names: Iterable[object]) -> dict[str, list[str]]:
    """Group the names of the form column=value by their value."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if isinstance(name, str) and "=" in name:
            groups.setdefault(name.partition("=")[2], []).append(name)
    return groups


def build_name_index(names: Sequence[str]) -> dict[str, int]:
    return dict(zip(names, range(len(names)), strict=True))


def lookup_codes(names: Iterable[str], index: dict[str, int], add_missing: bool = False) -> Ints:
    """Return the code of each name in `index`. Unknown names are either added or coded as −1."""
    if add_missing:
        return np.array([index.setdefault(name, len(index)) for name in names], np.int32)
    return np.array([index.get(name, -1) for name in names], np.int32)


def renumber_by_occurrence(codes: Ints, code_count: int) -> tuple[Ints, Ints]:
    """Return the unique codes in order of first occurrence, and `codes` renumbered to match."""
    first_indices = np.full(code_count, len(codes))
    np.minimum.at(first_indices, codes, np.arange(len(codes)))
    unique_codes = np.argsort(first_indices)[: np.count_nonzero(first_indices < len(codes))]
    new_codes = np.zeros(code_count, np.uint32)
    new_codes[unique_codes] = np.arange(len(unique_codes))
    return unique_codes, new_codes[codes]


class TokenRuns(NamedTuple):
    """Events stored as ranges (runs) of consecutive tokens. A token is a row index of `table`.

    Run r of event t is tokens[r % len(tokens), starts[r, t] : stops[r, t]].
    """

    tokens: Ints
    starts: Ints
    stops: Ints


@dataclass(frozen=True)
class RaggedCodes:
    """Row i is codes[offsets[i] : offsets[i + 1]]. Codes index `names`, and may be repeated."""

    names: list[str]
    offsets: Ints
    codes: Ints

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str]]) -> "RaggedCodes":
        names = [*itertools.chain.from_iterable(rows)]
        index = build_name_index([*dict.fromkeys(names)])
        codes = np.fromiter(map(index.__getitem__, names), np.int32, len(names))
        offsets = np.array([0, *itertools.accumulate(map(len, rows))], np.int64)
        return cls(list(index), offsets, codes)

    @classmethod
    def from_singletons(cls, names: list[str]) -> "RaggedCodes":
        return cls(names, np.arange(len(names) + 1), np.arange(len(names), dtype=np.int32))

    @classmethod
    def concatenate(cls, parts: Sequence["RaggedCodes"]) -> "RaggedCodes":
        if len(parts) == 1:
            return parts[0]
        index: dict[str, int] = {}
        codes = [lookup_codes(part.names, index, add_missing=True)[part.codes] for part in parts]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(list(index), compute_offsets(lengths), np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> list[str]:
        codes = self.codes[self.offsets[row] : self.offsets[row + 1]]
        return [self.names[code] for code in codes.tolist()]

    @cached_property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def max_length(self) -> int:
        return int(self.lengths[self.lengths.argmax()])

    @property
    def row_indices(self) -> Ints:
        """The row of each entry of `codes`."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def table(self) -> "RaggedCodes":
        """The lookup table from a token to its names."""
        return self

    def get_runs(self, rows: Ints) -> TokenRuns:
        """Return each of `rows` as one run of one token."""
        starts = np.arange(len(rows))[None]
        return TokenRuns(rows.astype(np.uint32)[None], starts, starts + 1)

    def take(self, rows: Index) -> "RaggedCodes":
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        codes = self.codes[concatenate_ranges(starts, lengths)]
        return RaggedCodes(self.names, compute_offsets(lengths), codes)

    def drop_unused_names(self) -> "RaggedCodes":
        """Keep only the names that occur, in order of first occurrence."""
        old_codes, codes = renumber_by_occurrence(self.codes, len(self.names))
        return RaggedCodes([self.names[code] for code in old_codes.tolist()], self.offsets, codes)

    def recode_names(self, names: list[str], new_codes: Ints | None = None) -> "RaggedCodes":
        """Recode for the vocabulary `names`, and drop the entries that it does not contain.

        Code i becomes `new_codes[i]`, where −1 drops it. By default, codes are matched by name.
        """
        if new_codes is None and names == self.names:
            return self
        if new_codes is None:
            new_codes = lookup_codes(self.names, build_name_index(names))
        codes, offsets = new_codes[self.codes], self.offsets
        if new_codes.min(initial=0) < 0:
            offsets, codes = compute_offsets(codes >= 0)[offsets], codes[codes >= 0]
        return RaggedCodes(names, offsets, codes)

    def replace_names(self, names: list[str]) -> "RaggedCodes":
        """Rename code i to `names[i]`. Merge equal names, and drop empty ones."""
        unique_names = [name for name in dict.fromkeys(names) if name]
        if len(unique_names) == len(names):
            return RaggedCodes(names, self.offsets, self.codes)
        return self.recode_names(unique_names, lookup_codes(names, build_name_index(unique_names)))

    def drop_duplicates(self) -> "RaggedCodes":
        _, indices = np.unique(self.row_indices * len(self.names) + self.codes, return_index=True)
        is_first = np.zeros(len(self.codes), np.int8)
        is_first[indices] = 1
        offsets = compute_offsets(is_first)[self.offsets]
        return RaggedCodes(self.names, offsets, self.codes[is_first == 1])

    def to_csr(self, is_binary: bool) -> Csr:
        """Return the (rows, names) matrix of counts, or of indicators if `is_binary`."""
        offsets: Ints = self.offsets.astype(np.int32) if len(self.codes) < 2**31 else self.offsets
        entries = np.ones(len(self.codes)), self.codes.astype(np.int32), offsets
        matrix: Csr = scipy.sparse.csr_array(entries, (len(self), len(self.names)))
        matrix.sum_duplicates()
        if is_binary:
            matrix.data[:] = 1
        return matrix


def group_equal_rows(*matrices: Csr) -> tuple[Ints, Ints]:
    """Group rows that are equal in all `matrices`. Return first rows and each row's group."""
    rows = scipy.sparse.hstack(matrices, format="csr")
    for seed in itertools.count():
        keys = np.random.default_rng(seed).integers(2**64, size=rows.shape[1], dtype=np.uint64)
        hashes = np.asarray(rows.astype(np.uint64) @ keys)
        _, first_rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
        if not (rows[first_rows[groups]] - rows).count_nonzero():  # no hash collision
            break
    return first_rows, groups
