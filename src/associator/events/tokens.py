"""Tokenization of running text into word codes and context offsets."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn, TextIO

import numpy as np
import polars as pl

from ..core.errors import DataError, truncate_repr, warn
from ..core.literals import ContextUnit
from ..core.matrices import compute_offsets
from ..core.parallel import map_with_prefetch
from ..core.types import Ints
from ..data.names import lookup_codes, to_nfc
from ..io.columns import factorize_strings
from ..io.files import detect_file_kind
from ..io.text import open_text
from .ngrams import require_word_lengths

type Text = str | Path | Iterable[str] | Iterable[Path]

# Combining marks and joiners are part of a word, as Devanagari and Persian require.
# As in Unicode's UAX #29, an apostrophe, a middle dot or a gershayim between letters joins them.
_WORD_PATTERN = (
    r"\p{L}(?:[\p{L}\p{M}]|[\u200c\u200d]+\p{L}"
    r"""|['‘’＇՚·]\p{wb=ALetter}|['‘’"׳״]\p{wb=Hebrew_Letter})*"""
)
_END_OF_DOCUMENT = "---END.OF.DOCUMENT---"  # as in pyndl's corpora
_CONTEXT_ENDS = {"line": [r"\n"], "paragraph": [r"\n[^\S\n]*\n"], "document": []}
_CHUNK_SIZE = 2**19  # characters
_MAX_UNSPACED_CHUNKS = 4  # limits the memory for a file with no whitespace
_LINE_END = re.compile(r"[^\s\xad](?:[^\S\r\n]|\xad)*+(?=[\r\n])")  # of a non-blank line
_TURKIC_LANGUAGES = "tr", "az"  # the lowercase of I is ı
# Scripts without spaces between words, each with an upper bound on its mean word length.
_UNSPACED_SCRIPTS = {
    r"\p{Han}\p{Hiragana}\p{Katakana}": 3,
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}": 9,
}
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet"}

_PATH_PATTERN = re.compile(r"\S*(/\S*/\S*|\\\S+|\.(txt|gz|text|csv|tsv|tab))")  # may not exist


class TokenizerConfig(NamedTuple):
    context: ContextUnit = "document"
    pattern: str | None = None  # matches one word; None selects _WORD_PATTERN
    lower_case: bool = True
    encoding: str | None = None
    rejects_tables: bool = True
    language: str | None = None  # from `parse_language`


class Tokens(NamedTuple):
    words: list[str]  # in order of first occurrence
    codes: Ints  # each token's index in `words`
    contexts: Ints  # the start of each context, followed by the token count


def parse_language(language: object) -> str | None:
    """Return the two-letter code of a language tag, such as "tr" for "tr-TR"."""
    if language is None:
        return None
    if not (isinstance(language, str) and re.fullmatch(r"(?i)[a-z]{2}([-_].+)?", language)):
        value = truncate_repr(language)
        raise DataError(f"`language` must be a two-letter code such as 'tr' or 'en', not {value}.")
    return language[:2].lower()


def _looks_like_table(sample: str) -> bool:
    """Return whether at least 80% of the lines of `sample` have the same column layout."""
    lines = [line.strip() for line in sample.split("\n")[: -1 if "\n" in sample[:-1] else 1]]
    lines = [line for line in lines if line][:200]
    layout_counts: Counter[object] = Counter()
    for line in lines:
        delimiters = (x for x in "\t,;:|" if x in line and f"{x} " not in line)
        layout_counts.update((delimiter, line.count(delimiter)) for delimiter in delimiters)
        if 2 <= len(cells := re.split(r"[\s,;]+", line)) <= 5:
            layout_counts.update(i for i in (0, -1) if re.fullmatch(r"[\d.]*\d", cells[i]))
            layout_counts["tag"] += cells[-1].isupper() and not cells[0].isupper()
    min_count = max(2, 0.8 * (len(lines) - 1))
    return len(lines) > 1 and max(layout_counts.values(), default=0) >= min_count


def _split_file(path: Path, file: TextIO, keeps_lines: bool) -> Iterator[str]:
    """Yield chunks of `file`, split at newlines or, unless `keeps_lines`, also at spaces."""
    remainder = ""
    while block := file.read(_CHUNK_SIZE):
        text = remainder + block + (file.readline() if keeps_lines else "")
        stop = max(text.rfind("\n"), 0) or (0 if keeps_lines else max(text.rfind(" "), 0))
        stop = len(text[:stop].rstrip())
        if stop and keeps_lines and (match := _LINE_END.match(text, stop - 1)):
            stop = match.end()  # a pattern may match the spaces at the end of a line
        max_size = _MAX_UNSPACED_CHUNKS * _CHUNK_SIZE
        if not (stop or keeps_lines) and len(text.strip()) > max_size:
            raise DataError(
                f"{path} has over {max_size:,} characters without a space. Split it into lines."
            )
        yield text[:stop]
        # In a long run of whitespace, only the last line ends affect the contexts.
        remainder = text[stop:] if stop or text.strip() else re.sub(r"[^\r\n]+", " ", text)[-8:]
    yield remainder


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.is_file())
    files = (x for x in files if not any(part[0] == "." for part in x.relative_to(path).parts))
    # Natural sort order: part2 precedes part10.
    return sorted(files, key=lambda x: re.sub(r"\d+", lambda run: run[0].zfill(20), x.as_posix()))


def _split_string(text: str) -> Iterator[str]:
    """Yield chunks of `text`. Each ends with a non-blank line, before its newline."""
    start = 0
    while match := _LINE_END.search(text, start + _CHUNK_SIZE):
        yield text[start : match.end()]
        start = match.end()
    yield text[start:]


def _iterate_parts(text: Text, config: TokenizerConfig) -> Iterator[str]:
    """Yield `text` in parts that can be tokenized separately or concatenated."""
    if isinstance(text, str) and _PATH_PATTERN.fullmatch(text[:4096]):
        _reject_path_string(text)
    buffer: list[str] = []
    buffer_size = 0
    for item in [text] if isinstance(text, str | os.PathLike) else text:
        if isinstance(item, os.PathLike):
            yield "".join(buffer)
            buffer, buffer_size = [], 0
            for path in _list_files(Path(item)):
                yield from _read_file(path, config)
        elif isinstance(item, str):
            if buffer_size == 0 and _is_existing_path(item):
                _reject_path_string(item)
            buffer.append(item if item.endswith("\n") else item + "\n")
            if (buffer_size := buffer_size + len(item)) > _CHUNK_SIZE and item.strip():
                # Defer the last newline to the next chunk, where it may start a blank line.
                yield from _split_string("".join(buffer)[:-1])
                buffer, buffer_size = ["\n"], 1
        else:
            raise DataError(f"The text must be a string, lines or Paths, not {item!r:.60}.")
    yield "".join(buffer)


def _iterate_chunks(text: Text, config: TokenizerConfig) -> Iterator[str]:
    """Concatenate short parts of `text`, because each chunk has a fixed cost of milliseconds."""
    chunk = ""
    for part in _iterate_parts(text, config):
        if len(chunk := chunk + part) > _CHUNK_SIZE // 2:
            yield chunk
            chunk = ""
    yield chunk


def _is_existing_path(text: str) -> bool:
    # Unlike Path.exists, os.path.exists does not raise on a name that is too long.
    return len(text) < 4096 and bool(text.strip("./")) and os.path.exists(text)  # noqa: PTH110


def _reject_path_string(name: str) -> NoReturn:
    raise DataError(f"{name!r} appears to be a path, not text. Pass Path({name!r}) to read it.")


def _read_file(path: Path, config: TokenizerConfig) -> Iterator[str]:
    if (kind := detect_file_kind(path)) == "event":
        raise DataError(f"{path} is an event file, not running text. It already contains cues.")
    if kind in ("Parquet", "workbook", "CoNLL-U"):
        raise DataError(f"{path} is a {kind} file, not text.", "Name a table's words with `word=`.")
    if kind in ("model", "lexicon", "netCDF", "image"):
        raise DataError(f"{path} is a {kind} file, not text.")
    with open_text(path, config.encoding) as file:
        has_table_suffix = _TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes}
        if config.rejects_tables and (has_table_suffix or _looks_like_table(file.read(2**15))):
            raise DataError(
                f"{path} appears to be a table, not running text.",
                "Name its column of words with `word=`, and any counts with `frequency=`.",
                "Without a header, add `header=False` and use the names 'column 1' and so on.",
                "If it is running text, pass `running_text=True`.",
            )
        file.seek(0)
        # A match of the user's pattern may contain spaces.
        yield from _split_file(path, file, keeps_lines=config.pattern is not None)
    yield _END_OF_DOCUMENT


def _ignores_case(config: TokenizerConfig) -> bool:
    """Return whether `config.lower_case` is set and the pattern has no uppercase letters."""
    if config.pattern is None:
        return False
    if not isinstance(config.pattern, str):
        raise DataError(f"`pattern` must be a string, not {config.pattern!r}.")
    literal = re.sub(r"\\[pP]\{(?!Lu|Upper)\w+\}|\\[pP]?.", "", config.pattern)
    return config.lower_case and literal == literal.lower()


def _lowercase_turkic_i(texts: pl.Series, language: str | None) -> pl.Series:
    """Lowercase İ and, in Turkic languages, I. Unicode's default mapping is wrong for both."""
    if language in _TURKIC_LANGUAGES:
        texts = texts.str.replace_all("I", "ı", literal=True)
    return texts.str.replace_all("İ|i\u0307", "i")


def _find_matches(chunk: str, config: TokenizerConfig) -> tuple[pl.Series, Ints]:
    """Return the matches of the word pattern, and the match indices at which contexts start."""
    nfc_text = to_nfc(chunk.replace("\N{SOFT HYPHEN}", ""))
    contexts = pl.Series([nfc_text])
    if "\r" in chunk:
        contexts = contexts.str.replace_all(r"\r\n?", "\n")
    document_ends = [f"(?i:{re.escape(_END_OF_DOCUMENT)})"] * ("---" in chunk)
    if end_pattern := "|".join(document_ends + _CONTEXT_ENDS[config.context]):
        lists = pl.select(pl.lit(contexts).str.split(end_pattern, literal=False))
        contexts = lists.to_series().explode()
    segments, pattern = contexts, _WORD_PATTERN
    start_segments: Ints = np.arange(len(contexts))
    if config.pattern is not None:  # a user's pattern is matched within each line
        lines = contexts.str.split("\n")
        segments, pattern = lines.explode(), config.pattern
        start_segments = compute_offsets(lines.list.len().to_numpy())[:-1]
    if _ignores_case(config):
        pattern = f"(?i){pattern}"
        if config.language or "İ" in nfc_text:  # (?i) pairs neither İ with i nor I with ı
            segments = _lowercase_turkic_i(segments, config.language)
    try:
        matches = segments.str.extract_all(pattern)
    except pl.exceptions.ComputeError as error:
        cause = re.findall(r"(?m)^error: (.*)", str(error)) or ["it is too large"]
        raise DataError(f"`pattern` is an invalid regular expression: {cause[0]}.") from None
    return matches.explode(), compute_offsets(matches.list.len().to_numpy())[start_segments[1:]]


def _normalize_words(matches: pl.Series, config: TokenizerConfig) -> pl.Series:
    if config.pattern is None:
        words = matches.str.replace_all("[‘’＇]", "'")
    else:
        words = matches.str.strip_chars().str.replace_all(r"\s+", " ")
    if config.lower_case:
        return _lowercase_turkic_i(words, config.language).str.to_lowercase().str.normalize("NFC")
    return words


def _tokenize_chunk(chunk: str, config: TokenizerConfig) -> tuple[list[str], Ints, Ints]:
    """Return the words, each token's word index, and the token indices where contexts start."""
    matches, context_starts = _find_matches(chunk, config)
    unique_matches, indices = factorize_strings(matches)
    words = _normalize_words(unique_matches, config)
    if not (is_word := (words != "").to_numpy()).all():
        context_starts = compute_offsets(is_word[indices])[context_starts]
        indices = compute_offsets(is_word)[indices[is_word[indices]]]
    return words.filter(is_word).to_list(), indices, context_starts


def _warn_of_ambiguous_i(chunks: Iterator[str]) -> Iterator[str]:
    """Yield `chunks`, then warn if they contain I together with the Turkish ı or İ."""
    letters: set[str] = set()
    for chunk in chunks:
        letters.update(letter for letter in "Iıİ" if letter in chunk)
        yield chunk
    if letters > {"I"}:
        warn(
            "Lowercased 'I' to 'i', which is ambiguous: the text contains 'ı' or 'İ', "
            "and in Turkish the lowercase of 'I' is 'ı'.",
            "Pass `language=tr` for the Turkish rule, or `language=en` for the default.",
        )


def tokenize_text(text: Text, config: TokenizerConfig) -> Tokens:
    index: dict[str, int] = {}
    context_starts: list[Ints] = [np.zeros(1, np.int64)]
    token_count = 0
    codes = bytearray()  # concatenating a list of arrays would double the peak memory
    chunks: Iterator[str] = filter(None, _iterate_chunks(text, config))
    if config.lower_case and config.language is None:
        chunks = _warn_of_ambiguous_i(chunks)
    for words, indices, starts in map_with_prefetch(lambda x: _tokenize_chunk(x, config), chunks):
        context_starts.append(token_count + starts)
        codes += lookup_codes(words, index, add_missing=True)[indices].tobytes()
        token_count += len(indices)
    if not token_count:
        hint = " `pattern` must match a whole word, as [a-z]+ does." * bool(config.pattern)
        raise DataError(f"The text has no words, so there are no events.{hint}")
    lengths = np.diff(np.concatenate(context_starts), append=token_count).astype(np.int64)
    contexts = compute_offsets(lengths[lengths > 0])
    tokens = Tokens(list(index), np.frombuffer(codes, np.uint32), contexts)
    require_word_lengths(tokens.words)
    _require_spaced_words(tokens, config)
    return tokens


def _require_spaced_words(tokens: Tokens, config: TokenizerConfig) -> None:
    words = pl.Series(tokens.words)
    lengths = words.str.len_chars().to_numpy()
    sample = tokens.codes[:: max(1, len(tokens.codes) // 10_000)]
    for script, max_mean_length in _UNSPACED_SCRIPTS.items() if config.pattern is None else ():
        run_lengths = lengths[sample][words.str.contains(f"[{script}]").to_numpy()[sample]]
        if 5 * run_lengths.sum() > lengths[sample].sum() and run_lengths.mean() > max_mean_length:
            raise DataError(
                "This text has no spaces between its words, so each clause would be one word.",
                "Split it into words first, with a segmenter for its language.",
                "If it is already split, define a word with `pattern=`.",
            )
