"""The options with which the `lexicon` commands read, train and save a lexicon."""

__lazy_modules__ = [
    "polars",
    "associator.core.types",
    "associator.events.vectors",
    "associator.events.wordlists",
    "associator.io.files",
    "associator.io.tables",
    "associator.lexicon.inputs",
    "associator.lexicon.items",
    "associator.lexicon.lexicon",
    "associator.lexicon.tables",
    "associator.network",
]

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import polars as pl

from ..core.errors import DataError, format_list
from ..core.types import Floats, Ints
from ..events.vectors import VectorLookup, extract_word_vectors, is_model_path
from ..events.wordlists import WordList, read_word_list
from ..io.files import detect_binary_kind
from ..io.tables import Table, write_table
from ..lexicon.inputs import Cues
from ..lexicon.items import take_entries
from ..lexicon.lexicon import Lexicon, get_mappings
from ..lexicon.tables import rename_collisions
from ..network import load
from .console import print_diagnostic, show_progress
from .options import Device, InputOptions, Names, Seed, Text, create_option
from .outputs import check_outputs

Method = Literal["endstate", "frequency", "incremental", "expect"]
_METHOD_OPTIONS: dict[Method, list[str]] = {
    "endstate": ["ridge"],
    "frequency": ["ridge"],
    "incremental": ["eta", "production_eta"],
    "expect": ["eta", "production_eta", "tokens"],
}


class WordTable(NamedTuple):
    """The input words for which a command writes results."""

    words: list[str]
    rows: "Ints"  # in their input table, ascending
    kept_columns: dict[str, list[str]]
    forms: list[str] | None = None
    cues: "Cues | None" = None
    features: "pl.DataFrame | None" = None

    def add_kept_columns(self, table: "pl.DataFrame") -> "pl.DataFrame":
        """Return `table` with the --keep columns appended, matched on its "row" column."""
        if not self.kept_columns:
            return table
        frame = pl.DataFrame(self.kept_columns)[self.rows.searchsorted(table["row"].to_numpy())]
        frame = frame.select(pl.all().replace("", None))
        return table.hstack(rename_collisions(frame, table.columns, "input_"))


@dataclass(kw_only=True)
class TrainingOptions(InputOptions):
    word: Annotated[str, create_option("The column of words.")] = "word"
    form: Annotated[Text, create_option("A column of forms to use instead of the words.")] = None
    cues: Annotated[Text, create_option("A column that lists the cues, joined by '_'.")] = None
    cue_vectors: Annotated[
        Path | None,
        create_option("A file with a word, or its --form, and its cue values in each row."),
    ] = None
    vectors: Annotated[
        Path | None,
        create_option("A file with a word and its meaning in each row, or a model of words."),
    ] = None
    skip_missing: Annotated[
        bool, create_option("Skip words with no vector, form or cues.", "--skip-missing")
    ] = False
    feature: Annotated[
        Names,
        create_option(
            "A feature column. Without --vectors, features give the meanings. Repeatable."
        ),
    ] = None
    dimensions: Annotated[
        int | None,
        create_option("The size of a meaning.  [default: the cue count; for a model, 1,000]"),
    ] = None
    frequency: Annotated[Text, create_option("The column of frequencies.")] = None
    n: Annotated[
        list[int] | None,
        create_option("Letters or tokens in a cue. May be repeated.  [default: 3]", "-n", "--n"),
    ] = None
    separator: Annotated[
        Text, create_option("The token delimiter, such as - in vo-coo, or '' for letters.")
    ] = None
    boundary: Annotated[Text, create_option("The symbol at a form's ends.  [default: #]")] = None
    method: Annotated[Method | None, create_option("The training method.  [default: endstate]")] = (
        None
    )
    ridge: Annotated[
        float | None,
        create_option(
            "The ridge penalty.  [default: 0.02, times the lowest frequency if weighted]"
        ),
    ] = None
    eta: Annotated[float | None, create_option("The learning rate.  [default: 0.01]")] = None
    production_eta: Annotated[float | None, create_option("A separate rate for production.")] = None
    tokens: Annotated[float | None, create_option("The token count of expect.  [default: all]")] = (
        None
    )
    seed: Seed = 0
    device: Device = "cpu"
    save: Annotated[Path | None, create_option("Also save the trained lexicon to this .npz.")] = (
        None
    )

    def check_paths(self, output: Path | None, *inputs: Path | None) -> None:
        paths = [*inputs, self.vectors, self.cue_vectors]
        check_outputs([(output, "table"), (self.save, "lexicon")], paths)

    def read_meanings(self, dimensions: int | None) -> "dict[str, Floats] | None":
        if self.vectors and is_model_path(self.vectors):
            return extract_word_vectors(load(self.vectors), dimensions)
        return self._file_meanings

    @cached_property
    def _file_meanings(self) -> "dict[str, Floats] | None":
        with show_progress("Reading vectors"):
            return self.read_vectors(self.vectors)

    def create_cues(self, keys: list[str], cells: list[str] | None) -> "Cues | None":
        """Return the cues in `cells` of the --cues column, or else the --cue-vectors of `keys`."""
        if cells is not None:
            return [[cue.strip() for cue in cell.split("_")] for cell in cells]
        if (vectors := self.read_vectors(self.cue_vectors)) is None:
            return None
        return VectorLookup(vectors, "cue_vectors").stack_vectors(keys, "Add the missing vectors.")

    def _create_table(self, word_list: "WordList", keep: Sequence[str]) -> WordTable:
        texts, features = word_list.texts, word_list.features if word_list.features.width else None
        forms = texts.get(self.form or "")
        cues = self.create_cues(forms or word_list.words, texts.get(self.cues or ""))
        rows, forms = word_list.has_word.nonzero()[0], None if self.cue_vectors else forms
        kept_columns = {name: texts[name] for name in keep}
        return WordTable(word_list.words, rows, kept_columns, forms, cues, features)

    def read_test_words(self, path: Path, lexicon: "Lexicon", keep: Sequence[str]) -> WordTable:
        """Read a --test table. Features are optional, as are the forms or cues of known words."""
        table = Table.open(path, [self.word], self.read_options)
        columns = get_mappings(lexicon).schema.feature_columns
        columns = columns if any(map(table.match_columns, columns)) else ()
        texts = [*keep, *filter(table.match_columns, filter(None, (self.form, self.cues)))]
        word_list = read_word_list(path, self.word, columns, None, self.read_options, texts)
        if columns:
            word_list.features.columns = list(columns)
        return self._create_table(word_list, keep)

    def create_lexicon(
        self, path: Path, holdout: float | None = None, keep: Sequence[str] = ()
    ) -> "tuple[Lexicon, Lexicon]":
        """Return the training and test lexicons. Without `holdout`, they are the same object."""
        is_saved = detect_binary_kind(path) in ("lexicon", "model")
        if is_saved:
            self._reject_encoding_options(path)
        if (self.frequency or (is_saved and holdout)) and not self.method:
            cause = "--frequency" if self.frequency else "--holdout on a saved lexicon"
            raise DataError(f"{cause} requires --method: {', '.join(_METHOD_OPTIONS)}.")
        method = self.method or (None if is_saved else "endstate")
        self._reject_unused_options(method)
        lexicon = subset = (
            Lexicon.load(path, device=self.device) if is_saved else self._read_lexicon(path, keep)
        )
        kept_columns = get_mappings(lexicon).kept_columns
        if missing_columns := [name for name in keep if name not in kept_columns]:
            raise DataError(
                f"{path} was saved without --keep {format_list(missing_columns)}. "
                "Save it again with that option, or join the output to your table on row."
            )
        if holdout:
            lexicon, subset = lexicon.split(holdout, self.seed)
            print_diagnostic(
                f"Split: {len(subset):,} of {len(subset) + len(lexicon):,} rows held out, as "
                f"random whole words whose cues and features stay in training (seed {self.seed})."
            )
        if method:
            self._train_lexicon(lexicon, method)
        return lexicon, subset

    def write_results(
        self, lexicon: "Lexicon", tables: "Iterable[pl.DataFrame]", output: Path | None
    ) -> None:
        """Write `tables` and the --save file. Call this last, so an error overwrites no file."""
        if self.save:
            lexicon.save(self.save)
            print_diagnostic(f"Saved {self.save}")
        write_table(tables, output)

    def _reject_encoding_options(self, path: Path) -> None:
        names = ["feature", "frequency", "separator", "boundary", "dimensions"]
        names += ["n"] * (self.n != [3])
        if option_names := [f"`{name}`" for name in names if getattr(self, name)]:
            raise DataError(
                f"Options that define cues or meanings do not apply to a saved lexicon. {path} "
                f"stores them, so omit {', '.join(option_names)}."
            )

    def _reject_unused_options(self, method: Method | None) -> None:
        if self.cues and (self.form or self.cue_vectors):
            raise DataError("--cues cannot be combined with --form or --cue-vectors.")
        for name in ("ridge", "eta", "production_eta", "tokens"):
            if getattr(self, name) is not None and not (method and name in _METHOD_OPTIONS[method]):
                methods = " or ".join(m for m, names in _METHOD_OPTIONS.items() if name in names)
                raise DataError(
                    f"--{name.replace('_', '-')} requires --method {methods}.",
                    *["For the trials of a simulation, pass `trial_eta=`."] * ("eta" in name),
                )

    def _read_lexicon(self, path: Path, keep: Sequence[str]) -> "Lexicon":
        if not (self.vectors or self.feature):
            raise DataError("The meanings are missing. Pass --vectors or --feature.")
        texts = [*keep, *filter(None, (self.form, self.cues))]
        features, options = self.feature or [], self.read_options
        word_list = read_word_list(path, self.word, features, self.frequency, options, texts)
        table = self._create_table(word_list, keep)
        constructor = partial(Lexicon.from_features, features=word_list.features, seed=self.seed)
        if (meanings := self.read_meanings(self.dimensions)) is not None:
            constructor = partial(Lexicon, meanings=meanings, features=table.features)
        lexicon = constructor(
            table.words,
            n=self.n or 3,
            separator=self.separator,
            frequency=word_list.frequency,
            forms=table.forms,
            boundary="#" if self.boundary is None else self.boundary,
            cues=table.cues,
            dimensions=self.dimensions,
            skip_missing=self.skip_missing,
            device=self.device,
        )
        mappings = get_mappings(lexicon)
        for name, cells in table.kept_columns.items():
            mappings.kept_columns[name] = take_entries(cells, mappings.rows)
        mappings.rows = table.rows[mappings.rows]  # rows with no word count too
        mappings.schema = replace(mappings.schema, input_row_count=len(word_list.has_word))
        return lexicon

    def _train_lexicon(self, lexicon: "Lexicon", method: Method) -> None:
        values = {name: getattr(self, name) for name in _METHOD_OPTIONS[method]}
        arguments = {name: value for name, value in values.items() if value is not None}
        with show_progress("Learning") as progress:
            if method == "incremental":
                lexicon.learn(**arguments, seed=self.seed, progress=progress)
            elif method == "expect":
                counts = lexicon.frequency
                if counts is not None and self.tokens is None and (counts % 1).any():
                    raise DataError(
                        "--method expect requires --tokens if --frequency has non-integer values."
                    )
                token_count = len(lexicon) if counts is None else counts.sum()
                tokens = arguments.pop("tokens", round(token_count))
                lexicon.expect(tokens, **arguments, progress=progress)
            else:
                lexicon.solve(**arguments, weighted=method == "frequency")


def get_word_table(lexicon: "Lexicon", keep: Sequence[str]) -> WordTable:
    columns = get_mappings(lexicon).kept_columns
    return WordTable(lexicon.words, lexicon.rows, {name: columns[name] for name in keep})
