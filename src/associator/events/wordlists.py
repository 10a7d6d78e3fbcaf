"""Word lists with their outcomes and frequencies, from Python objects or from a table."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np
import polars as pl

from ..core.errors import DataError, format_count, format_list, truncate_repr, warn
from ..core.types import Bools, Floats, PathLike
from ..data import frames
from ..data.names import RaggedCodes, find_near_duplicates, to_nfc
from ..io.eventfile import parse_frequencies, reject_total_row
from ..io.tables import ReadOptions, Table
from ..io.tables.cells import require_no_lists
from ..io.tables.writing import unescape_formula
from ..io.text import open_text
from .ngrams import require_word_lengths
from .pairs import encode_name_rows, to_name_tuple

_HEADER_PATTERN = r"(?i:cues?|outcomes?|words?)"
_MAX_HEADER_LINES = 10


def to_word_list(words: str | Iterable[str]) -> list[str]:
    """Validate `words` and return them as a list in NFC."""
    if isinstance(words, Mapping) or frames.to_narwhals_frame(words, "The words") is not None:
        raise DataError(
            f"The words must be a list or one column, not a {type(words).__name__}.",
            "Pass their frequencies or outcomes as separate arguments.",
        )
    words = words if (series := frames.to_narwhals_series(words)) is None else series.to_list()
    items = [words] if isinstance(words, str) else list(words)
    for row, word in enumerate(items):
        if not isinstance(word, str) or not word:
            word_repr = truncate_repr(word)
            raise DataError(f"Word {row} is {word_repr}. Words must be non-empty strings.")
    if not items:
        raise DataError("There are no words.")
    nfc_words = [to_nfc(str(word)) for word in items]
    require_word_lengths(nfc_words)
    return nfc_words


def _format_features(column: frames.Series) -> list[str]:
    """Convert to strings, with 1.0 as "1": pandas stores integers with missing values as floats."""
    values = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [
        "" if is_null or x != x else str(x).removesuffix(".0" * isinstance(x, float))
        for x, is_null in values
    ]


class Outcomes(NamedTuple):
    rows: RaggedCodes  # one row per word
    features: tuple[str, ...] = ()  # the table columns that the outcomes came from

    def split_names(self) -> "Outcomes":
        """Split each name at "_", so that "hand_PL" becomes the outcomes "hand" and "PL"."""

        def split_name(name: str) -> list[str]:
            column = name.partition("=")[0] + "=" if len(self.features) > 1 else ""
            return [column + part for part in name.removeprefix(column).split("_") if part]

        rows = (self.rows[index] for index in range(len(self.rows)))
        parts = [[part for name in row for part in split_name(name)] for row in rows]
        return self._replace(rows=encode_name_rows(parts))


def _encode_features(frame: frames.Frame) -> Outcomes:
    """Encode the cells of `frame` as outcomes, named "column=value" if it has several columns."""
    names = frames.get_column_names(frame, "The table of features")
    prefixes = [f"{name}=" * (len(names) > 1) for name in names]
    index: dict[tuple[str, ...], int] = {}
    cells = zip(*map(_format_features, frame.iter_columns()), strict=True)
    codes = np.array([index.setdefault(row, len(index)) for row in cells], int)
    rows = [[p + value for p, value in zip(prefixes, row, strict=True) if value] for row in index]
    return Outcomes(encode_name_rows(rows).take(codes), tuple(names))


def encode_outcomes(
    words: list[str], outcomes: object, argument_name: str = "outcomes"
) -> Outcomes:
    outcomes = frames.align_rows_by_word(words, outcomes)
    if (frame := frames.to_narwhals_frame(outcomes, f"The {argument_name}")) is not None:
        result = _encode_features(frame)
    elif outcomes is None:
        result = Outcomes(RaggedCodes.from_rows([(word,) for word in words]))
    elif isinstance(outcomes, str | Mapping | Set) or not isinstance(outcomes, Iterable):
        raise DataError(
            f"The {argument_name} must be a list with an entry for each word, not a "
            f"{type(outcomes).__name__}. For a dictionary d, pass [d[word] for word in words]."
        )
    else:
        series = frames.to_narwhals_series(outcomes)
        items = outcomes if series is None else series.to_list()
        rows = [to_name_tuple(names, row) for row, names in enumerate(items)]
        result = Outcomes(encode_name_rows(rows))
    if (row_count := len(result.rows)) != len(words):
        raise DataError(f"Expected {len(words)} rows of {argument_name}, got {row_count}.")
    if outcomes is not None and (similar_names := find_near_duplicates(result.rows.names)):
        name_list = format_list(similar_names)
        warn(f"The features contain near-duplicates, which are treated as distinct: {name_list}.")
    return result


class WordList(NamedTuple):
    words: list[str]
    features: pl.DataFrame  # strings, with "" for a missing value
    frequency: Floats | None
    texts: dict[str, list[str]]  # extra columns as strings, keyed by their requested names
    has_word: Bools  # one value per non-empty row of the table


def read_word_list(
    path: PathLike,
    word: str,
    features: Sequence[str],
    frequency: str | None,
    options: ReadOptions,
    texts: Sequence[str] = (),
) -> WordList:
    """Read a word list from a table. Rows without a word are skipped with a warning."""
    column_names = [word, *features, *texts, *([frequency] if frequency else [])]
    table = Table.open(path, column_names, options, expects_points=False)  # frequencies are counts
    word = table.resolve_column(word)
    if options.header is False and len(column_names) == 1:
        _require_no_spaced_words(table)
    features = list(dict.fromkeys(map(table.resolve_column, features)))
    words: list[str] = []
    cells: dict[str, list[str]] = {name: [] for name in texts}
    feature_chunks, frequency_chunks, masks = [], [], []
    text_columns = [word, *features, *map(table.resolve_column, texts)]
    for chunk in table.read_chunks([*map(table.resolve_column, column_names)], text_columns):
        has_word = (chunk.get_text([word]) != "").to_numpy()
        chunk = chunk.filter_rows(has_word)
        masks.append(has_word)
        for name, column in cells.items():
            text_cells = chunk.cells[table.resolve_column(name)]
            column += _normalize_words(text_cells).fill_null("").to_list()
        words += _normalize_words(chunk.cells[word]).to_list()
        levels, codes = chunk.encode_levels(features)
        columns = map(pl.Series(levels, dtype=pl.String).gather, codes)
        feature_chunks.append(pl.DataFrame(dict(zip(features, columns, strict=True))))
        if frequency:
            frequency_column = table.resolve_column(frequency)
            frequency_chunks.append(parse_frequencies(table, chunk, frequency_column))
    has_word = np.concatenate(masks)
    if skipped_count := len(has_word) - len(words):
        warn(f"{path}: skipped {format_count(skipped_count, 'row')} with no word.")
    if not words:
        raise DataError(f"{path} has no words in its column {word!r}.")
    require_word_lengths(words)
    counts = np.concatenate(frequency_chunks) if frequency_chunks else None
    result = WordList(words, pl.concat(feature_chunks), counts, cells, has_word)
    require_no_lists(path, words, result.features)
    reject_total_row(path, words[-1:] * (len(words) > 2), result.frequency)
    return result


def read_names(path: PathLike, known: Collection[str], options: ReadOptions) -> list[str]:
    """Read one name per line, or a table's column named cue, outcome, word, or "x" as in R."""
    with open_text(path, options.encoding) as file:
        lines = [line.strip() for line in file if line.strip()]
    if not lines:
        raise DataError(f"{path} is empty. Put a name on each line.")
    first_line = lines[0]
    if first_line in known and re.fullmatch(_HEADER_PATTERN, first_line):
        raise DataError(
            f"{path} begins with {first_line!r}, which could be a header or a name to keep.",
            "Delete that line if it is a header. Otherwise move it below the first line.",
        )
    # A title line may precede a header of several columns.
    table_lines = [line for line in lines[1:_MAX_HEADER_LINES] if re.search("[,;\t]", line)]
    cell_pattern = rf'(?m)(?:^|[,;\t]) *"?({_HEADER_PATTERN}|x(?="$))"? *(?:[,;\t]|$)'
    if header := re.search(cell_pattern, "\n".join([first_line, *table_lines])):
        lines = read_word_list(path, header[1], [], None, options).words
    return [name if name in known else unescape_formula(name) for name in lines]


def _require_no_spaced_words(table: Table) -> None:
    """Raise DataError if the spaces in a headerless `table` may be delimiters or part of words."""
    if table.separator == " " and not table.starts_with_numbers:
        raise DataError(
            f"{table.path}: the spaces could separate columns, or be part of the words.",
            "Add a first line that names the columns, and omit `header=False`.",
        )


def _normalize_words(words: pl.Series) -> pl.Series:
    """Convert `words` to trimmed NFC strings, including numeric cells from workbooks."""
    texts = words.cast(pl.String).str.strip_chars().str.normalize("NFC")
    texts = texts.str.replace_all(r"\p{Zs}", " ")
    return texts.str.strip_suffix(".0") if words.dtype.is_float() else texts
