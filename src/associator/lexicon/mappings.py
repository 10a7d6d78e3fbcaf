"""`Mappings`: the state of a lexicon, and the methods that train its two networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse

from ..core.arguments import validate_number
from ..core.backend import Backend
from ..core.errors import DataError, format_count, warn
from ..core.matrices import get_row_size, is_sparse
from ..core.memory import require_memory
from ..core.parallel import scale_progress, split_range
from ..core.types import FLOAT64, Bools, Floats, Ints, Json, Progress, Weights
from ..data.conversion import to_numeric_array, validate_sample_weight
from ..data.folds import draw_keys, select_covered_test_rows
from ..data.names import RaggedCodes
from ..data.patterns import Patterns
from ..engines.event_problem import EventMatrix, EventProblem
from ..model.coding import Coding, Spelling, VectorRecord
from ..model.model import Model
from ..network import Network, ignore_float_errors, unwrap_model, wrap_model
from ..training import driver
from ..training.executors import LocalExecutor
from .features import MeaningGenerator
from .items import Items, take_entries
from .online import OnlineLearner
from .rates import RATE_NAMES, Rates, resolve_rates
from .training_set import TrainingSet

_DEFAULT_RIDGE = 0.02  # JudiLing's
_CHUNK_VALUES = 2**23  # cue and meaning values that are gathered per chunk of tokens


@dataclass(frozen=True)
class Schema:
    """The settings that encode the caller's input, and all later queries."""

    spelling: Spelling | None  # None if the cues were provided
    has_forms: bool
    feature_columns: tuple[str, ...]
    input_row_count: int
    generator: MeaningGenerator | None = None  # if the meanings were simulated


@dataclass
class Mappings:
    items: Items
    schema: Schema
    rows: Ints  # the index of each row in the caller's input, ascending
    frequency: Floats | None
    backend: Backend
    kept_columns: dict[str, list[str]] = field(default_factory=dict)  # from --keep
    comprehension: Network = field(init=False)
    production: Network = field(init=False)
    training_set: TrainingSet = field(init=False)

    def __post_init__(self) -> None:
        self.items.meanings.setflags(write=False)
        shape = (self.items.known_cue_count, self.items.meanings.shape[1])
        require_memory(16 * shape[0] * shape[1], "The weights", "Use fewer dimensions.")
        self._set_weights([np.zeros(shape).T, np.zeros(shape)], {}, np.ones(len(self.items), bool))

    def _set_weights(
        self, weights: Sequence[Weights], settings: dict[str, Json], is_trained: Bools
    ) -> None:
        cues, spelling = self.items.paths.names, self.schema.spelling
        coding = Coding(remove_duplicates=True, features=())
        spelling = spelling and replace(spelling, has_repeats=False)
        to_meaning = replace(coding, spelling=spelling, outcome_vectors=VectorRecord())
        to_form = replace(coding, cue_vectors=VectorRecord())
        forward = Model(weights=weights[0], inputs=[*cues], coding=to_meaning, settings=settings)
        backward = Model(weights=weights[1], outputs=[*cues], coding=to_form, settings={**settings})
        self.comprehension, self.production = wrap_model(forward), wrap_model(backward)
        self.training_set = TrainingSet(self.items, is_trained)

    def get_weights(self) -> tuple[Floats, Floats]:
        """Return the comprehension and production weights, each as (cues, dimensions)."""
        forward, backward = unwrap_model(self.comprehension), unwrap_model(self.production)
        weights = np.asarray(forward.weights).T, np.asarray(backward.weights)
        shape = (self.items.known_cue_count, self.items.meanings.shape[1])
        cues = self.items.paths.names
        if any(w.shape != shape for w in weights) or not forward.inputs == backward.outputs == cues:
            raise DataError("The networks' shapes or cue names no longer match the lexicon's.")
        return np.ascontiguousarray(weights[0], float), np.ascontiguousarray(weights[1], float)

    def get_trained_weights(self) -> tuple[Floats, Floats]:
        """Return the rows of `get_weights` for the cues of the trained words."""
        comprehension, production = self.get_weights()
        return comprehension[self.training_set.columns], production[self.training_set.columns]

    @property
    def has_learned(self) -> bool:
        return bool(self.comprehension.settings or np.any(self.comprehension.weights))

    def require_trained(self) -> None:
        if not self.has_learned:
            raise DataError("The lexicon is not trained. Call solve, learn or expect first.")

    def _create_patterns(self, frequency: Floats | None) -> tuple[Patterns, Patterns]:
        cues, meanings = self.items.cues, self.items.meanings
        forward = Patterns(cues, meanings, frequency, FLOAT64, self.backend).prefer_device()
        return forward, replace(forward, x=forward.y, y=forward.x)

    def _get_frequency(self) -> Floats:
        frequency = validate_sample_weight(self.frequency, "frequency", len(self.items))
        return np.ones(len(self.items)) if frequency is None else frequency

    @ignore_float_errors
    def solve(self, ridge: float | None, weighted: bool) -> None:
        if weighted and self.frequency is None:
            raise DataError("Frequency-informed learning requires `frequency`.")
        frequency = self._get_frequency() if weighted else np.ones(len(self.items))
        if ridge is None:  # relative to the lowest frequency, so that the unit has no effect
            ridge = _DEFAULT_RIDGE * float(frequency[frequency > 0].min())
        pair = self._create_patterns(frequency if weighted else None)
        weights = [driver.solve_least_squares(patterns, False, ridge).weights for patterns in pair]
        settings: dict[str, Json] = {"method": "solve", "ridge": ridge, "weighted": weighted}
        self._set_weights(weights, settings, frequency > 0)

    def get_solve_parameters(self) -> tuple[float, Floats]:
        """Return the ridge and the frequencies of the last `solve`."""
        settings = self.comprehension.settings
        is_solved = settings.get("method") == "solve" and "weighted" in settings
        if not is_solved or settings != self.production.settings:
            raise DataError("leave_one_out requires unmodified weights from Lexicon.solve.")
        frequency = self._get_frequency() if settings["weighted"] else np.ones(len(self.items))
        return validate_number("ridge", settings["ridge"]), frequency

    def set_expected_weights(
        self, tokens: float, eta: float | None, production_eta: float | None, progress: Progress
    ) -> None:
        frequency = self._get_frequency()
        rates = resolve_rates(eta, production_eta, self.items, frequency > 0)
        parts = scale_progress(progress, 0, 0.95), scale_progress(progress, 0.95, 0.05)
        runs = zip(self._create_patterns(frequency), rates, RATE_NAMES, parts, strict=True)
        weights = [
            driver.compute_expected_weights(patterns, tokens, rate, name, part).weights
            for patterns, rate, name, part in runs
        ]
        self._set_weights(weights, _create_settings("expected", tokens, rates), frequency > 0)

    def resolve_order(self, order: object, seed: int) -> Ints:
        """Map `order` from input rows to lexicon rows. If None, shuffle the tokens with `seed`."""
        if order is None:
            if ((counts := self._get_frequency()) % 1).any():
                raise DataError(
                    "`frequency` must be integers for Lexicon.learn, not "
                    f"{counts[counts % 1 > 0][0]:g}. Use Lexicon.expect instead."
                )
            token_count = float(counts.sum())
            require_memory(
                40 * token_count, f"{token_count:,.0f} tokens", "Use Lexicon.expect instead."
            )
            tokens = self.items.word_ids.repeat(counts.astype(int))
            return np.random.default_rng(seed).permutation(tokens)
        rows = np.asarray(to_numeric_array(order, "order")[0])
        row_count = self.schema.input_row_count
        is_list = rows.ndim == 1 and rows.dtype.kind in "iu" and len(rows)
        if not is_list or rows.min() < 0 or rows.max() >= row_count:
            raise DataError(f"`order` must be a list of row indices from 0 to {row_count - 1:,}.")
        indices = np.full(row_count, -1)
        indices[self.rows] = np.arange(len(self.rows))
        is_present = indices[rows] >= 0
        if not is_present.any():
            raise DataError("Every row in `order` was skipped or held out.")
        if absent_count := int(np.count_nonzero(~is_present)):
            subject = format_count(absent_count, "token")
            warn(f"Ignored {subject} in `order` whose row was skipped or held out.")
        return np.asarray(indices[rows[is_present]])

    def learn(
        self, order: Ints, eta: float | None, production_eta: float | None, progress: Progress
    ) -> None:
        is_trained = self.training_set.is_trained & self.has_learned
        is_trained[order] = True
        rates = resolve_rates(eta, production_eta, self.items, is_trained)
        learn = self._learn_named_cues if self.items.cue_values is None else self._learn_cue_matrix
        comprehension, production = self.get_weights()
        weights = [
            learn(order, i, start_weights, rates[i], scale_progress(progress, i / 2, 0.5))
            for i, start_weights in enumerate((comprehension.T, production))
        ]
        settings = _create_settings("widrow_hoff", float(len(order)), rates)
        self._set_weights(weights, settings, is_trained)

    def _learn_named_cues(
        self, order: Ints, index: int, initial_weights: Floats, rate: float, progress: Progress
    ) -> Weights:
        """Train comprehension if `index` is 0, and production if it is 1."""
        words = RaggedCodes.from_singletons(self.items.words)
        meanings = EventMatrix(words, True, self.items.meanings)
        matrices = EventMatrix(self.items.paths, is_binary=True), meanings
        problem = EventProblem(
            cues=matrices[index],
            outcomes=matrices[1 - index],
            order=order.astype(np.uint32),
            betas=(rate, rate),
            start=initial_weights if initial_weights.any() else None,
            rate_parameter=(RATE_NAMES[index], 1.0),
        )
        execution = driver.Execution(LocalExecutor(self.backend), progress)
        return driver.train_problem(problem, execution).weights

    def _learn_cue_matrix(
        self, order: Ints, index: int, initial_weights: Floats, rate: float, progress: Progress
    ) -> Weights:
        matrices = self.items.cues, self.items.meanings
        learner = OnlineLearner(initial_weights, rate, RATE_NAMES[index], self.backend)
        for chunk in split_range(len(order), _CHUNK_VALUES // sum(map(get_row_size, matrices))):
            learner.learn(matrices[index][order[chunk]], matrices[1 - index][order[chunk]])
            if progress:
                progress(chunk.stop / len(order))
        return learner.weights

    def split_rows(self, test_size: float, seed: int) -> "tuple[Mappings, Mappings]":
        """Return a training and a test lexicon. Every test cue and feature occurs in training."""
        first_rows, groups = np.unique_inverse(self.items.cue_groups)
        indicators = self.items.features.to_csr(True)
        if is_sparse(cues := self.items.cues):
            indicators = scipy.sparse.hstack([abs(cues), indicators], format="csr")
        members = scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        keys = draw_keys(first_rows, seed)
        is_test = select_covered_test_rows(keys, test_size, (members @ indicators).tocsr())[groups]
        return self.select_rows(np.flatnonzero(~is_test)), self.select_rows(np.flatnonzero(is_test))

    def select_rows(self, rows: Ints) -> "Mappings":
        """Return an untrained lexicon of `rows`."""
        frequency = None if self.frequency is None else self.frequency[rows]
        columns = {name: take_entries(cells, rows) for name, cells in self.kept_columns.items()}
        items = self.items.select_rows(rows)
        return Mappings(items, self.schema, self.rows[rows], frequency, self.backend, columns)


def _create_settings(method: str, token_count: float, rates: Rates) -> dict[str, Json]:
    return {"method": method, "events": token_count, **dict(zip(RATE_NAMES, rates, strict=True))}
