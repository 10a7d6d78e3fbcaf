"""Converts `class_weight` to sample weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from ..core.arguments import format_ridge, is_keyword, validate_number, validate_ridge
from ..core.errors import DataError, format_list
from ..core.types import Floats, Ints
from ..data.folds import FoldPlan
from ..data.patterns import Patterns
from ..data.row_order import get_column
from ..model.layer import Layer
from .fit_config import FitConfig, FitResult
from .fitting import fit_patterns
from .scaling import Scaling

type ClassWeight = Literal["balanced"] | Mapping[object, float] | None


def compute_class_weights(
    class_weight: ClassWeight,
    classes: list[object],
    codes: Ints,
    sample_weight: Floats | None = None,
) -> Floats:
    """Return the weight of each row. Row i has the class `classes[codes[i]]`."""
    if isinstance(class_weight, Mapping):
        if unknown_names := [name for name in class_weight if name not in classes]:
            raise DataError(
                f"`class_weight` contains unknown classes: {format_list(unknown_names)}. "
                f"The classes are {format_list(classes)}."
            )
        weights = [validate_number("Each `class_weight`", class_weight.get(c, 1)) for c in classes]
        return np.array(weights)[codes]
    if class_weight != "balanced":
        expected = '"balanced" or weights by class'
        raise DataError(f"`class_weight` must be {expected}, not {class_weight!r}.")
    return compute_balancing_weights(np.bincount(codes, sample_weight))[codes]


def compute_balancing_weights(class_totals: Floats | Ints) -> Floats:
    """Return the factors that make all classes' total weights equal, except those that are 0."""
    mean_total = class_totals.sum() / np.count_nonzero(class_totals)
    return np.asarray(mean_total / np.where(class_totals, class_totals, np.inf))


def fit_balanced_labels(
    config: FitConfig, initial_layer: Layer, patterns: Patterns, plan: FoldPlan
) -> FitResult:
    """Fit each label of a 0/1 matrix alone, with equal total weight on its two values."""
    patterns, plan = plan.drop_unweighted_rows(patterns)
    (row_count, input_count, label_count), weights = patterns.shape, patterns.sample_weight
    configs = [config] * label_count
    if not is_keyword(config.ridge, "auto"):
        ridges = np.resize(validate_ridge(config.ridge, label_count), label_count).tolist()
        configs = [replace(config, ridge=ridge) for ridge in ridges]
    elif not (config.bare or config.uses_descent(initial_layer.rule)):
        plan = plan.infer_structure(patterns.x)  # once for all labels
    layers, penalties = [], []
    for label, label_config in enumerate(configs):
        y = get_column(patterns.y, label)
        row_weights = compute_class_weights("balanced", [0, 1], y.astype(int), weights)
        row_weights = row_weights if weights is None else row_weights * weights
        label_patterns = replace(patterns, y=y[:, None], sample_weight=row_weights).prefer_device()
        label_layer = initial_layer.select_outputs(slice(1))
        fitted = fit_patterns(label_config, label_layer, label_patterns, [], plan)
        layers.append(fitted.layer)
        penalties.append(fitted.settings.get("ridge"))
    bias = None if config.bare else np.concatenate([np.asarray(layer.bias) for layer in layers])
    layer = Layer(initial_layer.rule, np.vstack([layer.weights for layer in layers]), bias)
    if "ridge" in fitted.settings:
        fitted.settings["ridge"] = format_ridge(np.array(penalties))
    scaling = fitted.scaling and Scaling.from_patterns(patterns)
    scaling = scaling and scaling.scale_weights(1 / fitted.weight_unit).share_scale(input_count)
    return FitResult(layer, fitted.settings, None, scaling, fitted.weight_unit, row_count)
