"""`Lexicon`: two linear networks, from form to meaning and from meaning to form."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

import polars as pl

from ..backends import get_backend
from ..core.arguments import validate_boolean, validate_integer, validate_number
from ..core.errors import format_count
from ..core.types import Data, Floats, Ints, PathLike, Progress, Shaped
from ..data.frames import require_aligned_indexes
from ..events.endstates import validate_token_count
from ..network import Network, ignore_float_errors
from . import construction, files, outputs, tables
from .construction import create_mappings, encode_words, read_meanings, select_rows_with_cues
from .held_out import measure_held_out
from .inputs import Cues, Features, Forms, Meanings, create_spelling
from .mappings import Mappings
from .predictions import Route
from .production import Producer
from .queries import create_query, resolve_cues, resolve_meanings, resolve_words
from .rates import resolve_rate_lists
from .simulation import Simulation, TrialTable


class Lexicon:
    """Words with their meanings, and the two linear mappings between their cues and meanings.

    Parameters
    ----------
    words : list of str
        A word may occur several times, with different meanings.
    meanings : array of shape (words, dimensions), dict of str to vector, path or Network
        A path names a vector file, or a saved network whose cues and outcomes are words.
    n : int or list of int
        The number of letters or tokens in each n-gram cue.
    separator : str, optional
        The delimiter between the tokens of a form, such as phones or syllables. It is required
        if most forms contain spaces; "" then selects letters.
    frequency : array of shape (words,), optional
    forms : list of str, or dict of str to str, optional
        The text to split into n-grams, such as each word's phones. By default, the word itself.
    boundary : str
        The symbol that is added at both ends of a form.
    cues : a list of names for each word, or a dense or sparse matrix, optional
        Cues to use instead of n-grams. A dictionary or vector file is keyed by word.
    features : frame with a row for each word, optional
        Columns such as lexeme and tense, for `split`, feature vectors and accuracy by feature.
    dimensions : int, optional
        If `meanings` is a network, the number of highest-variance outcomes to keep (1,000).
    skip_missing : bool
        Skip, with a warning, words with no form, no cue names, or no meaning in a dict or file.
    device : str
        "cpu", or a GPU such as "cuda" or "cuda:1". It is not saved with the lexicon.

    Attributes
    ----------
    words, forms, cues : list of str
    rows : ndarray of shape (words,)
        The index of each word in the input, also after `skip_missing` and `split`.
    meanings : ndarray of shape (words, dimensions)
    frequency : ndarray of shape (words,), or None
    feature_vectors : dict of str to ndarray, or None
        The vectors from which `from_features` simulated the meanings.
    comprehension : Network
        From cues to meaning. Its weights have shape (dimensions, cues), and start at zero.
    production : Network
        From meaning to cues. Its weights have shape (cues, dimensions), and start at zero.

    Examples
    --------
    >>> lexicon = associator.Lexicon(["cat", "cap", "dog"], np.eye(3)).solve()
    >>> lexicon.measures(only=["rank", "produced"]).rows()
    [(0, 'cat', 1, 'cat'), (1, 'cap', 1, 'cap'), (2, 'dog', 1, 'dog')]
    """

    def __init__(
        self,
        words: Iterable[str],
        meanings: Meanings,
        n: int | Sequence[int] = 3,
        separator: str | None = None,
        frequency: Data | None = None,
        *,
        forms: Forms | None = None,
        boundary: str = "#",
        cues: Cues | None = None,
        features: Features | None = None,
        dimensions: int | None = None,
        skip_missing: bool = False,
        device: str = "cpu",
    ) -> None:
        backend, spelling = get_backend(device), create_spelling(n, separator, boundary)
        require_aligned_indexes(words, meanings, frequency, forms, cues, features)
        items, schema = encode_words(words, forms, cues, features, spelling)
        rows = select_rows_with_cues(items, schema.spelling, separator, skip_missing)
        rows, vectors = read_meanings(items.words, rows, meanings, skip_missing, dimensions)
        self._mappings = create_mappings(items, schema, rows, vectors, frequency, backend)

    @staticmethod
    def from_features(
        words: Iterable[str],
        features: Features,
        n: int | Sequence[int] = 3,
        separator: str | None = None,
        frequency: Data | None = None,
        *,
        forms: Forms | None = None,
        boundary: str = "#",
        cues: Cues | None = None,
        dimensions: int | None = None,
        deviation: float | Mapping[str, float] = 4.0,
        noise: float = 1.0,
        seed: int = 0,
        skip_missing: bool = False,
        device: str = "cpu",
    ) -> "Lexicon":
        """Create a lexicon with simulated meanings: a random vector per feature, plus noise.

        Parameters
        ----------
        words, n, separator, frequency, forms, boundary, cues, skip_missing, device
            As in `Lexicon`.
        features : frame with a row for each word, or a list of names for each
            Features such as lexeme, person and tense.
        dimensions : int, optional
            By default, the number of cues. A smaller value gives a prefix of the same vectors.
        deviation : float or dict of str to float
            The standard deviation of the feature vectors, or a dictionary with one per column.
        noise : float
            The standard deviation of the noise that is added for each word.
        seed : int
            Each random vector depends only on `seed` and the name of its feature or word.

        Returns
        -------
        Lexicon

        Examples
        --------
        >>> features = pl.DataFrame({"lexeme": ["go", "go"], "tense": ["now", "past"]})
        >>> associator.Lexicon.from_features(["go", "went"], features, dimensions=50).meanings.shape
        (2, 50)
        """
        backend, spelling = get_backend(device), create_spelling(n, separator, boundary)
        require_aligned_indexes(words, features, frequency, forms, cues)
        items, schema = encode_words(words, forms, cues, features, spelling)
        rows = select_rows_with_cues(items, schema.spelling, separator, skip_missing)
        schema, meanings = construction.simulate_meanings(
            items.select_rows(rows), schema, dimensions, deviation, noise, seed
        )
        return wrap_mappings(create_mappings(items, schema, rows, meanings, frequency, backend))

    def __repr__(self) -> str:
        sizes = (len(self), "word"), (len(self.cues), "cue"), (self.meanings.shape[1], "dimension")
        return f"<Lexicon: {', '.join(format_count(*size) for size in sizes)}>"

    def __len__(self) -> int:
        return len(self._mappings.items)

    @property
    def words(self) -> list[str]:
        return list(self._mappings.items.words)

    @property
    def forms(self) -> list[str]:
        return list(self._mappings.items.forms)

    @property
    def rows(self) -> Ints:
        return self._mappings.rows.copy()

    @property
    def feature_vectors(self) -> dict[str, Floats] | None:
        if generator := self._mappings.schema.generator:
            names = self._mappings.items.features.names
            return dict(zip(names, generator.generate_feature_vectors(names), strict=True))
        return None

    @property
    def cues(self) -> list[str]:
        return list(self._mappings.items.paths.names)

    @property
    def meanings(self) -> Floats:
        return self._mappings.items.meanings

    @property
    def frequency(self) -> Floats | None:
        return self._mappings.frequency

    @property
    def comprehension(self) -> Network:
        return self._mappings.comprehension

    @property
    def production(self) -> Network:
        return self._mappings.production

    def solve(self, ridge: float | None = None, weighted: bool = False) -> Self:
        """Set both mappings to the endstate, which minimizes Σ f ‖error‖² + ridge ‖W‖².

        Parameters
        ----------
        ridge : float, optional
            By default 0.02 times the lowest positive f, so the unit of frequency has no effect.
        weighted : bool
            If true, f is each word's frequency (frequency-informed learning). Otherwise f is 1.

        Returns
        -------
        Lexicon
            The lexicon itself.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["cat", "dog"], np.eye(2), frequency=[9, 1])
        >>> lexicon.solve(weighted=True).comprehension.settings
        {'method': 'solve', 'ridge': 0.02, 'weighted': True}
        """
        ridge = None if ridge is None else validate_number("`ridge`", ridge)
        self._mappings.solve(ridge, validate_boolean("`weighted`", weighted))
        return self

    def learn(
        self,
        order: Sequence[int] | Shaped | None = None,
        eta: float | None = None,
        *,
        production_eta: float | None = None,
        seed: int = 0,
        progress: Progress = None,
    ) -> Self:
        """Continue training from the current weights by the Widrow-Hoff rule, token by token.

        Parameters
        ----------
        order : array of shape (tokens,), optional
            The row of each token's word in the input, from 0, also after `skip_missing` and
            `split`. By default each word is repeated by its frequency, in random order.
        eta : float, optional
            The learning rate. By default 0.01, reduced with a warning if that is unstable.
        production_eta : float, optional
            A separate rate for production. Meanings with a large norm require a lower rate.
        seed : int
            The seed of the random order.
        progress : callable, optional
            Called with the completed fraction of the work.

        Returns
        -------
        Lexicon
            The lexicon itself.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["a", "b"], np.eye(2)).learn([0, 0, 1], eta=0.5)
        >>> lexicon.comprehension.weights.tolist()
        [[0.75, 0.0], [0.0, 0.5]]
        """
        rows = self._mappings.resolve_order(order, validate_integer("`seed`", seed, 0))
        self._mappings.learn(rows, eta, production_eta, progress)
        return self

    def expect(
        self,
        tokens: float,
        eta: float | None = None,
        *,
        production_eta: float | None = None,
        progress: Progress = None,
    ) -> Self:
        """Set both mappings to the exact average of `learn` on tokens drawn by frequency.

        Parameters
        ----------
        tokens : int
            The number of tokens learned, starting from zero weights. The cost has a bound that does
            not depend on it.
        eta, production_eta, progress : optional
            As in `learn`.

        Returns
        -------
        Lexicon
            The lexicon itself.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["a", "b"], np.eye(2), frequency=[3, 1]).expect(1, eta=0.5)
        >>> lexicon.comprehension.weights.round(6).tolist()
        [[0.375, 0.0], [0.0, 0.125]]
        """
        self._mappings.set_expected_weights(
            validate_token_count(tokens), eta, production_eta, progress
        )
        return self

    def predict_meanings(
        self,
        words: "Iterable[str] | Lexicon | None" = None,
        *,
        forms: Forms | None = None,
        cues: Cues | None = None,
    ) -> Floats:
        """Compute Ŝ = CF, the meanings that comprehension predicts.

        Parameters
        ----------
        words : list of str or Lexicon, optional
            By default, those of the lexicon.
        forms, cues
            As in `measures`. If either is provided, `words` is optional.

        Returns
        -------
        ndarray of shape (words, dimensions)

        Examples
        --------
        >>> lexicon = associator.Lexicon(["cat", "dog"], np.eye(2)).solve()
        >>> lexicon.predict_meanings(["dog"]).round(2).tolist()
        [[0.0, 0.99]]
        """
        items = resolve_cues(self._mappings, _to_mappings(words), forms, cues)
        return outputs.predict_meanings(self._mappings, items)

    def predict_cues(self, meanings: "Meanings | Lexicon | None" = None) -> Floats:
        """Compute Ĉ = SG, the cues that production predicts.

        Parameters
        ----------
        meanings : array of shape (rows, dimensions), dict of str to vector, path or Lexicon
            By default, those of the lexicon.

        Returns
        -------
        ndarray of shape (rows, cues)
            Its columns are in the order of `cues`.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["a", "b"], np.eye(2)).solve()
        >>> lexicon.cues, lexicon.predict_cues([[0, 1]]).round(2).tolist()
        (['#a#', '#b#'], [[0.0, 0.98]])
        """
        vectors, _ = resolve_meanings(self._mappings, _to_mappings(meanings))
        return outputs.predict_cues(self._mappings, vectors)

    def compare_words(
        self,
        primes: Iterable[str],
        targets: Iterable[str],
        meanings: Meanings | None = None,
        *,
        forms: Forms | None = None,
        cues: Cues | None = None,
        route: Literal["form", "meaning"] = "form",
    ) -> pl.DataFrame:
        """Correlate each prime's predicted meaning with the meaning of its target.

        Parameters
        ----------
        primes, targets : list of str
            The two words of each pair. A prime may be a pseudoword.
        meanings : array of shape (pairs, dimensions), dict of str to vector, or path, optional
            The meanings of the targets. By default, those in the lexicon.
        forms, cues
            The forms or cues of the primes, as in `measures`.
        route : {"form", "meaning"}
            "meaning" uses the prime's own meaning instead of the predicted one, as a baseline.

        Returns
        -------
        polars.DataFrame
            The columns prime, target, correlation and, on the form route, the prime's unseen_cues.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["cat", "cap", "dog"], np.eye(3)).solve()
        >>> lexicon.compare_words(["dot", "cat"], ["dog", "dog"])["correlation"].round(1).to_list()
        [1.0, -0.5]
        """
        self._mappings.require_trained()
        return outputs.compare_words(self._mappings, primes, targets, meanings, forms, cues, route)

    def estimate_feature_vectors(self, features: Features | None = None) -> dict[str, Floats]:
        """Estimate a vector per feature, so that their sums fit the meanings by least squares.

        If the solution is not unique, return the one of minimum norm. Untrained rows are ignored.

        Parameters
        ----------
        features : frame, or a list of names for each word, optional
            One row per word of the lexicon, or of its input. By default, the lexicon's features.

        Returns
        -------
        dict of str to ndarray of shape (dimensions,)
            A frame's features are named column=value.

        Examples
        --------
        >>> features = pl.DataFrame({"lexeme": ["go", "go"], "tense": [None, "past"]})
        >>> lexicon = associator.Lexicon(["go", "went"], [[1, 0, 0], [1, 2, 0]])
        >>> lexicon.estimate_feature_vectors(features)["tense=past"].round(6).tolist()
        [0.0, 2.0, 0.0]
        """
        return outputs.estimate_feature_vectors(self._mappings, features)

    @ignore_float_errors
    def produce(
        self,
        meanings: "Meanings | Lexicon | None" = None,
        k: int = 10,
        threshold: float | None = None,
        *,
        progress: Progress = None,
    ) -> pl.DataFrame:
        """Produce word forms, ranked by how well their predicted meanings match `meanings`.

        Parameters
        ----------
        meanings : array of shape (rows, dimensions), dict of str to vector, path or Lexicon
            By default, those of the lexicon.
        k : int
            The maximum number of forms for each meaning.
        threshold : float, optional
            If provided, consider every path whose cues all have a support above `threshold` at
            their positions, as JudiLing's `learn_paths` does. By default, use a beam search.
        progress : callable, optional
            Called with the completed fraction of the work.

        Returns
        -------
        polars.DataFrame
            The columns row (from 0, in `meanings` or in a lexicon's input), rank (from 1),
            form and similarity. A meaning with no form, such as a zero vector, has no rows.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["cat", "cap", "dog"], np.eye(3)).solve()
        >>> lexicon.produce([[0, 0.1, 1]], k=1)["form"].to_list()
        ['dog']
        """
        vectors, rows = resolve_meanings(self._mappings, _to_mappings(meanings))
        return Producer(self._mappings, k, threshold).create_table(vectors, rows, progress)

    def measures(
        self,
        words: "Iterable[str] | Lexicon | None" = None,
        meanings: Meanings | None = None,
        only: Iterable[str] | None = None,
        threshold: float | None = None,
        *,
        forms: Forms | None = None,
        cues: Cues | None = None,
        features: Features | None = None,
        route: Route = "auto",
        progress: Progress = None,
    ) -> pl.DataFrame:
        """Compute the measures of comprehension and production, with a row for each word.

        Parameters
        ----------
        words : list of str or Lexicon, optional
            By default, those of the lexicon. Others are test words or pseudowords. A lexicon,
            such as the test part of `split`, supplies its meanings, forms, cues, features and rows.
        meanings : array of shape (words, dimensions), dict of str to vector, or path, optional
            By default, a word of the lexicon has its stored meaning, and any other word has none.
        only : list of str, optional
            The measures to compute. By default, all.
        threshold : float, optional
            For the measures of paths, as in `produce`.
        forms, cues : optional
            As in `Lexicon`. Required for new words if the lexicon was built with them.
        features : frame, optional
            The features of `words`. A lexicon from `from_features` simulates meanings from them.
        route : {"auto", "form", "meaning"}
            The input of production. "form" is the meaning predicted from the word's form, so
            ĉ = ŝG. "meaning" is the word's own. "auto" is its own if it has one, and otherwise ŝ.
            With "form", measures such as density use only the trained words as candidates.
        progress : callable, optional
            Called with the completed fraction of the work.

        Returns
        -------
        polars.DataFrame
            The columns row (for the words of a lexicon) and word, and one for each measure.
            A measure that does not apply to a word is null.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["cat", "cap", "dog"], np.eye(3)).solve()
        >>> lexicon.measures(["dot"], only=["nearest_word", "unseen_cues", "rank"]).rows()
        [('dot', 'dog', 2, None)]
        """
        names = tables.select_measures(self._mappings, only, with_paths=True)
        items = resolve_words(self._mappings, _to_mappings(words), meanings, forms, cues, features)
        query = create_query(self._mappings, _to_mappings(words), items)
        return tables.measure_words(self._mappings, query, names, route, threshold, progress)

    def cue_measures(
        self,
        words: "Iterable[str] | Lexicon | None" = None,
        meanings: Meanings | None = None,
        *,
        forms: Forms | None = None,
        cues: Cues | None = None,
        features: Features | None = None,
        route: Route = "auto",
    ) -> pl.DataFrame:
        """Compute the measures of each cue of each word, as a long table.

        Parameters
        ----------
        words, meanings, forms, cues, features, route
            As in `measures`.

        Returns
        -------
        polars.DataFrame
            The columns row (from 0), word, position (from 1) and cue; support, the cue's value in
            the form predicted from the meaning; and load_correlation and load_squared_error, which
            compare the cue's own weights with the meaning predicted for the whole word.

        Examples
        --------
        >>> associator.Lexicon(["at", "it"], np.eye(2)).solve().cue_measures()["cue"].to_list()
        ['#at', 'at#', '#it', 'it#']
        """
        items = resolve_words(self._mappings, _to_mappings(words), meanings, forms, cues, features)
        query = create_query(self._mappings, _to_mappings(words), items)
        return tables.create_cue_table(self._mappings, query, route)

    def leave_one_out(
        self, only: Iterable[str] | None = None, *, route: Route = "auto", progress: Progress = None
    ) -> pl.DataFrame:
        """Compute the measures of each word as if it had been held out of the last `solve`.

        Rows with the same form, and meanings that agree within 0.2%, are held out together.
        The candidates are all trained words on every route, including the held-out one.

        Parameters
        ----------
        only : list of str, optional
            The measures to compute. By default, all except the path measures.
        route : {"auto", "form", "meaning"}
            As in `measures`.
        progress : callable, optional
            Called with the completed fraction of the work.

        Returns
        -------
        polars.DataFrame
            The same columns as in `measures`.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["cat", "cap", "dog"], np.eye(3)).solve()
        >>> lexicon.leave_one_out(only=["unseen_cues", "nearest_word"]).rows()
        [(0, 'cat', 2, 'cap'), (1, 'cap', 2, 'cat'), (2, 'dog', 3, None)]
        """
        return measure_held_out(self._mappings, only, route, progress)

    def simulate(
        self,
        trials: Shaped,
        eta: float | Iterable[float] | None = None,
        by: str | Sequence[str] | None = None,
        only: Iterable[str] | None = None,
        *,
        production_eta: float | Iterable[float] | None = None,
        word: str = "word",
        form: str | None = None,
        cues: Cues | None = None,
        route: Route = "auto",
        learn_nonwords: bool = False,
        nonword_offset: Iterable[str] | None = None,
        response: str | None = None,
        progress: Progress = None,
    ) -> pl.DataFrame:
        """Learn from trials in order, and measure each trial just before its update.

        The lexicon is not modified.

        Parameters
        ----------
        trials : frame
            A trial that is false in a column named learn is only measured. For a word with several
            meanings, a column named row gives its row in the lexicon's input.
        eta : float or list of float, optional
            The learning rates to compare. 0 is a control without learning. Default: as in `learn`.
        by : str or list of str, optional
            The columns that identify a participant. Each starts from the current weights.
        only : list of str, optional
            The measures to compute. By default, all except the path measures.
        production_eta : float or list of float, optional
            Separate learning rates for production.
        word, form : str
            The names of the word and form columns, matched ignoring letter case and spacing.
        cues, route
            As in `measures`, with a row of `cues` for each trial.
        learn_nonwords : bool
            Whether to learn from nonword trials too. Their target is a running average of the
            meanings predicted for the participant's earlier nonwords.
        nonword_offset : list of str, optional
            If provided, a nonword's target is its prior ŝ plus the meanings of these words.
        response : str, optional
            A column that is true where the participant answered "word". A rejected word is then
            learned as a nonword, and an accepted nonword with the mean of all meanings.
        progress : callable, optional
            Called with the completed fraction of the work.

        Returns
        -------
        polars.DataFrame
            For each rate, the rows and columns of `trials`, followed by eta and the measures.

        Examples
        --------
        >>> lexicon = associator.Lexicon(["a", "b"], np.eye(2))
        >>> trials = pl.DataFrame({"word": ["a", "a", "a"]})
        >>> lexicon.simulate(trials, eta=0.5, only=["meaning_l1_norm"])["meaning_l1_norm"].to_list()
        [0.0, 0.5, 0.75]
        """
        mappings = self._mappings
        simulation = Simulation(
            mappings=mappings,
            trials=TrialTable(trials),
            measure_names=tables.select_measures(mappings, only, with_paths=False),
            route=route,
            learn_nonwords=validate_boolean("`learn_nonwords`", learn_nonwords),
            nonword_offset=nonword_offset,
            response=response,
        )
        items = simulation.trials.encode_words(mappings, word, form, cues)
        is_trained = mappings.training_set.is_trained
        rates = resolve_rate_lists(eta, production_eta, mappings.items, is_trained)
        return simulation.run_participants(items, rates, by, progress)

    def split(self, test: float = 0.1, seed: int = 0) -> "tuple[Lexicon, Lexicon]":
        """Hold out words at random, so that all their cues and features also occur in training.

        All rows of one form, homographs included, are held out together and count as one word.

        Parameters
        ----------
        test : float or int
            The fraction of the words to hold out, or their number.
        seed : int

        Returns
        -------
        training, test : Lexicon
            Both untrained. Test with `training.solve().measures(test)`.

        Examples
        --------
        >>> training, test = associator.Lexicon(["aa", "ab", "ba", "bb"], np.eye(4), n=1).split(1)
        >>> len(training), set(test.cues) <= set(training.cues)
        (3, True)
        """
        training, held_out = self._mappings.split_rows(test, seed)
        return wrap_mappings(training), wrap_mappings(held_out)

    def save(self, path: PathLike) -> None:
        """Write the words, their meanings and both mappings to one file, atomically.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        >>> associator.Lexicon(["cat", "dog"], np.eye(2)).solve().save("lexicon.npz")
        """
        files.write_lexicon(path, self._mappings)

    @staticmethod
    def load(path: PathLike, *, device: str = "cpu") -> "Lexicon":
        """Load a saved lexicon.

        Parameters
        ----------
        path : str or path
        device : str
            As in `Lexicon`.

        Returns
        -------
        Lexicon

        Examples
        --------
        >>> associator.Lexicon(["cat", "dog"], np.eye(2)).solve().save("lexicon.npz")
        >>> associator.Lexicon.load("lexicon.npz")
        <Lexicon: 2 words, 6 cues, 2 dimensions>
        """
        return wrap_mappings(files.read_lexicon(path, get_backend(device)))


def _to_mappings[T](value: T | Lexicon) -> T | Mappings:
    return value._mappings if isinstance(value, Lexicon) else value


def wrap_mappings(mappings: Mappings) -> Lexicon:
    lexicon = Lexicon.__new__(Lexicon)
    lexicon._mappings = mappings
    return lexicon


def get_mappings(lexicon: Lexicon) -> Mappings:
    return lexicon._mappings
