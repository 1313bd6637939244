"""One fitted scikit-learn estimator: cloned, seeded, weighted, and with its faults put plainly."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.errors import InputError
from tailorplan.regression.saving import from_bytes, to_bytes


@saveable("estimator")
@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """A user's regressor or classifier, after `fit`."""

    estimator: Any
    n_rows: int

    @classmethod
    def fit(
        cls, template: Any, x: np.ndarray, y: np.ndarray, seed: int, weights: np.ndarray | None = None
    ) -> "FittedEstimator":
        """Fit a clone of `template` to rows x (m, f). The template itself is left as it is.

        Each `random_state` that the user left unset, at any depth, is drawn from `seed`.
        An estimator that takes no `sample_weight` gets rows resampled in proportion to `weights`.
        """
        from sklearn import clone, config_context

        rng = np.random.default_rng(seed)
        with _blamed(template, f"could not be fitted to {len(x):,} rows of {x.shape[1]} features"):
            estimator = clone(template)
            for name, value in estimator.get_params().items():
                if name.rpartition("__")[2] == "random_state" and value is None:
                    estimator.set_params(**{name: int(rng.integers(2**31))})
            options = {}
            if weights is not None and (weights != 1).any():
                if keyword := _weight_keyword(estimator):
                    kept = weights > 0
                    x, y, options = x[kept], y[kept], {keyword: weights[kept]}
                else:
                    marks = (np.arange(len(x)) + rng.random()) * weights.mean()
                    kept = np.searchsorted(np.cumsum(weights)[:-1], marks, side="right")
                    x, y = x[kept], y[kept]
            with config_context(enable_metadata_routing=False):
                estimator.fit(x, y, **options)
        return cls(estimator, len(x))

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Finite predictions: (m,), or (m, k) after a fit to k targets."""
        return self._answer("predict", x)

    def probabilities(self, x: np.ndarray, n_classes: int) -> np.ndarray:
        """(m, n_classes) from a classifier of 0, 1, 2, ...; a class that it never saw gets 0."""
        if not hasattr(self.estimator, "predict_proba"):
            return np.eye(n_classes)[self.predict(x).astype(np.int64)]
        chances = np.zeros((len(x), n_classes))
        chances[:, self.estimator.classes_] = self._answer("predict_proba", x)
        return chances

    def to_saved(
        self, allow_rows: bool = False, allow_pickle: bool = False, **options: Any
    ) -> dict[str, Any]:
        data, pickled = to_bytes(
            self.estimator, name_of(self.estimator), self.n_rows, allow_rows, allow_pickle
        )
        return {"data": np.frombuffer(data, np.uint8), "pickled": pickled, "n_rows": self.n_rows}

    @classmethod
    def from_saved(
        cls, fields: dict[str, Any], allow_pickle: bool = False, **options: Any
    ) -> "FittedEstimator":
        return cls(from_bytes(fields["data"].tobytes(), fields["pickled"], allow_pickle), fields["n_rows"])

    def _answer(self, method: str, x: np.ndarray) -> np.ndarray:
        with _blamed(self.estimator, "could not predict"):
            answer = np.asarray(getattr(self.estimator, method)(x), np.float64)
            if answer.shape[:1] != (len(x),):
                raise ValueError(f"{len(x):,} rows gave an answer of shape {answer.shape}")
            if not np.isfinite(answer).all():
                raise ValueError(f"it answered {answer[~np.isfinite(answer)][0]}, which is no finite number")
        return answer[:, 0] if answer.shape[1:] == (1,) and method == "predict" else answer


def check_estimator(given: Any) -> None:
    """Refuse what is no instance of a scikit-learn regressor or classifier."""
    if isinstance(given, type):
        raise InputError(f"`oracle` is the class {given.__name__}. Give an instance: {given.__name__}().")
    if missing := [name for name in ("fit", "predict", "get_params") if not hasattr(given, name)]:
        raise InputError(
            f"`oracle` must be a scikit-learn estimator, found {type(given).__name__}, which has no "
            f"`{missing[0]}` method. Give one such as Ridge(), or derive your own from BaseEstimator."
        )


def check_regressor(given: Any) -> None:
    """Refuse a classifier as the oracle for rewards."""
    if is_classifier(given):
        raise InputError(
            f"Rewards need a regressor, found the classifier {name_of(given)}. Give it for transitions only."
        )


def is_classifier(template: Any) -> bool:
    from sklearn import base

    return hasattr(template, "__sklearn_tags__") and base.is_classifier(template)


def stages(template: Any) -> list[Any]:
    """A pipeline's estimators in order, or the estimator alone."""
    if not hasattr(template, "steps"):
        return [template]
    return [inner for _, step in template.steps for inner in stages(step)]


def name_of(template: Any) -> str:
    return " + ".join(type(stage).__name__ for stage in stages(template) if hasattr(stage, "fit"))


def _weight_keyword(estimator: Any) -> str | None:
    from sklearn.utils.validation import has_fit_parameter

    if type(estimator).__name__.startswith("HistGradientBoosting"):
        return None  # its weighted binning takes many times as long as the rest of a fit
    if not hasattr(estimator, "steps"):
        return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
    name, last = estimator.steps[-1]
    inner = _weight_keyword(last)
    return inner and f"{name}__{inner}"


@contextmanager
def _blamed(estimator: Any, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a user's estimator may raise anything
        raise InputError(
            f"The oracle {name_of(estimator)} {what} ({type(error).__name__}: {error}). "
            "Check its settings, or leave `oracle` out to use the default."
        ) from error
