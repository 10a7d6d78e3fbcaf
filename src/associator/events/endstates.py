"""Equilibrium and expected weights, computed without iterating over the events."""

from dataclasses import replace

import numpy as np

from ..backends import get_backend
from ..core.arguments import validate_integer, validate_number
from ..core.memory import require_memory
from ..core.types import FLOAT64, Json, Matrix, Progress
from ..data.names import group_equal_rows
from ..data.patterns import Patterns
from ..network import Network, ignore_float_errors, wrap_model
from ..training import driver
from .collection import EventSource, to_sequence
from .encoder import DuplicatePolicy, EncodedEvents, EventEncoder
from .vectors import VectorSource


def _encode_patterns(
    events: EventSource,
    cue_vectors: VectorSource | None,
    outcome_vectors: VectorSource | None,
    skip_missing: bool,
    remove_duplicates: DuplicatePolicy,
    device: str,
) -> tuple[EncodedEvents, Patterns]:
    """Encode `events` with one pattern per unique event, weighted by its frequency."""
    backend = get_backend(device)
    encoder = EventEncoder(None, cue_vectors, outcome_vectors)
    events = encoder.filter_events(to_sequence(events), skip_missing).materialize_windows()
    encoded = encoder.encode_events(events, remove_duplicates)
    encoded.require_weight_memory("Use outcome vectors, or learn incrementally into a store.")
    x: Matrix = encoded.cues.matrix
    if encoded.cues.vectors is not None:
        byte_count = 8 * x.shape[0] * encoded.cues.size
        require_memory(byte_count, "The summed cue vectors", "Use widrow_hoff.")
        x = x @ encoded.cues.vectors
    y, frequency = encoded.outcomes.matrix, events.sum_frequencies()
    return encoded, Patterns(x, y, frequency, FLOAT64, backend, encoded.outcomes.vectors)


@ignore_float_errors
def equilibrium(
    events: EventSource,
    ridge: float = 0.0,
    *,
    cue_vectors: VectorSource | None = None,
    outcome_vectors: VectorSource | None = None,
    skip_missing: bool = False,
    weighted: bool = True,
    remove_duplicates: DuplicatePolicy = True,
    device: str = "cpu",
) -> Network:
    """Return the equilibrium: the minimum-norm W that minimizes Σ f ‖y − Wx‖² + ridge ‖W‖².

    Parameters
    ----------
    events : Events, path, frame or list of (cues, outcomes)
    ridge : float
        The penalty on the squared weights.
    cue_vectors, outcome_vectors : dict of str to vector, DataArray or path, optional
        If provided, x or y is the sum of the event's vectors.
    skip_missing : bool
        Skip the events that have a name without a vector, and warn with their number.
    weighted : bool
        Whether f is the event's frequency, which may be fractional. Otherwise each distinct event
        counts once.
    remove_duplicates : bool or None
        As in `rescorla_wagner`.
    device : str
        "cpu", or a GPU such as "cuda" or "cuda:1".

    Returns
    -------
    Network
        Its weights have shape (outcomes, cues). With vectors, dimensions replace the names.

    Examples
    --------
    >>> events = associator.Events([("A", "food"), ("A", [])], frequency=[3, 1])
    >>> associator.equilibrium(events).weights.round(6).tolist()
    [[0.75]]
    """
    ridge = validate_number("`ridge`", ridge)
    encoded, patterns = _encode_patterns(
        events, cue_vectors, outcome_vectors, skip_missing, remove_duplicates, device
    )
    settings: dict[str, Json] = {"method": "equilibrium", "ridge": ridge}
    settings["weighted"] = bool(weighted)
    settings["events"] = float(np.asarray(patterns.sample_weight).sum())
    if not weighted:
        groups = group_equal_rows(encoded.cues.matrix, encoded.outcomes.matrix)[1]
        patterns.sample_weight = 1 / np.bincount(groups)[groups]
    weights = driver.solve_least_squares(patterns, False, ridge).weights
    return wrap_model(replace(encoded.model, weights=weights, settings=settings))


def expected(
    events: EventSource,
    tokens: float,
    eta: float = 0.01,
    outcome_vectors: VectorSource | None = None,
    *,
    cue_vectors: VectorSource | None = None,
    skip_missing: bool = False,
    remove_duplicates: DuplicatePolicy = True,
    progress: Progress = None,
    device: str = "cpu",
) -> Network:
    """Return the exact mean of the Widrow-Hoff weights over all random samples of `tokens` events.

    Events are sampled in proportion to their frequency. The cost has a bound that does not depend
    on `tokens`. For Rescorla-Wagner with equal betas, pass eta = αβ.

    Parameters
    ----------
    events : Events, path, frame or list of (cues, outcomes)
    tokens : int
        The number of events in a sample.
    eta : float
        The learning rate.
    outcome_vectors, cue_vectors, skip_missing, remove_duplicates, device
        As in `equilibrium`.
    progress : callable, optional
        Called with the completed fraction of the work.

    Returns
    -------
    Network
        Its weights have shape (outcomes, cues). With vectors, dimensions replace the names.

    Examples
    --------
    >>> events = associator.Events([("A", "food"), ("A", [])], frequency=[3, 1])
    >>> associator.expected(events, tokens=2, eta=0.5).weights.round(6).tolist()
    [[0.5625]]
    """
    event_count, eta = validate_token_count(tokens), validate_number("`eta`", eta)
    encoded, patterns = _encode_patterns(
        events, cue_vectors, outcome_vectors, skip_missing, remove_duplicates, device
    )
    settings: dict[str, Json] = {"method": "expected", "eta": eta, "events": event_count}
    weights = driver.compute_expected_weights(patterns, event_count, eta, progress=progress).weights
    return wrap_model(replace(encoded.model, weights=weights, settings=settings))


def validate_token_count(tokens: float) -> float:
    """Validate `tokens` as an integer, which may be written as a float such as 1e9."""
    is_integer_float = isinstance(tokens, float) and tokens.is_integer()
    return float(validate_integer("`tokens`", int(tokens) if is_integer_float else tokens, 0))
