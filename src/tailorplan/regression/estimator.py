"""One fitted scikit-learn estimator: cloned, seeded, weighted, and with its faults put plainly."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.sampling import scattered
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError
from tailorplan.regression.from_sklearn import as_chain
from tailorplan.regression.plain import Chain
from tailorplan.regression.saving import check_consent, from_bytes, needing_its_releases, releases, to_bytes

_CHECKED_ROWS = 64


@saveable("estimator")
@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """A user's regressor or classifier, after `fit`. The common kinds are kept as a `Chain` of arrays."""

    estimator: Any
    n_rows: int
    classes: np.ndarray | None = None  # the classes that a classifier saw, unless they are 0, 1, 2, ...
    # What an estimator that is no chain answered for `_probe`, to see whether another release agrees.
    answers: np.ndarray | None = None
    width: int = 0

    @classmethod
    def fit(
        cls, template: Any, x: np.ndarray, y: np.ndarray, seed: int, weights: np.ndarray | None = None
    ) -> "FittedEstimator":
        """Fit a clone of `template` to rows x (m, f). The template itself is left as it is.

        Each `random_state` that the user left unset, at any depth, is drawn from `seed`.
        An estimator that takes no `sample_weight` gets rows resampled in proportion to `weights`.
        """
        from sklearn import clone, config_context

        rng, classes = np.random.default_rng(seed), None
        with _blamed(template, f"could not be fitted to {len(x):,} rows of {x.shape[1]} features"):
            estimator = clone(template)
            _seed(estimator, rng)
            options = {}
            if weights is not None and (weights != 1).any():
                if keyword := _weight_keyword(estimator):
                    kept = weights > 0
                    x, y, options = x[kept], y[kept], {keyword: weights[kept]}
                else:
                    marks = (np.arange(len(x)) + rng.random()) * weights.mean()
                    kept = np.searchsorted(np.cumsum(weights)[:-1], marks, side="right")
                    x, y = x[kept], y[kept]
            if is_classifier(estimator):  # XGBoost takes only classes numbered from 0 with no gap
                seen, y = np.unique(y, return_inverse=True)
                classes = None if seen[-1] == len(seen) - 1 else seen.astype(np.int64)
            with config_context(enable_metadata_routing=False):
                estimator.fit(x, y, **options)
            chain = _verified_chain(estimator, x[scattered(len(x), _CHECKED_ROWS)])
        return cls(chain or estimator, len(x), classes, width=0 if chain else x.shape[1])

    def predict(self, x: np.ndarray) -> np.ndarray:
        """A regressor's finite predictions: (m,), or (m, k) after a fit to k targets."""
        answer = self._answer(x)
        return answer[:, 0] if answer.shape[1] == 1 else answer

    def probabilities(self, x: np.ndarray, n_classes: int) -> np.ndarray:
        """(m, n_classes) from a classifier of 0, 1, 2, ...; a class that it never saw gets 0."""
        answer, probabilities = self._answer(x), np.zeros((len(x), n_classes))
        probabilities[:, slice(answer.shape[1]) if self.classes is None else self.classes] = answer
        return probabilities

    def to_saved(
        self, allow_rows: bool = False, allow_pickle: bool = False, **options: Any
    ) -> dict[str, Any]:
        fields = {"n_rows": self.n_rows, "classes": self.classes}
        if isinstance(self.estimator, Chain):
            return fields | {"chain": self.estimator}
        name = name_of(self.estimator)
        data, pickled = to_bytes(self.estimator, name, self.n_rows, allow_rows, allow_pickle)
        with suppress(InputError):  # made-up rows may lie outside its domain
            fields |= {"answers": self._answer(_probe(self.width)), "width": self.width} if self.width else {}
        return fields | {"data": np.frombuffer(data, np.uint8), "pickled": pickled, "releases": releases()}

    @classmethod
    def from_saved(
        cls, fields: dict[str, Any], allow_pickle: bool = False, **options: Any
    ) -> "FittedEstimator":
        if "chain" in fields:
            return cls(fields.pop("chain"), **fields)
        data, pickled = fields.pop("data").tobytes(), fields.pop("pickled")
        check_consent(pickled, allow_pickle)
        with needing_its_releases(data, pickled, fields.pop("releases", {})) as same_release:
            estimator = from_bytes(data, pickled)
            if "classes" not in fields and is_classifier(estimator):
                fields["classes"] = estimator.classes_  # earlier releases left gaps in them
            if same_release:
                return cls(estimator, **fields)
            if "answers" not in fields and (chain := as_chain(estimator)):
                return cls(chain, **fields)
            fitted = cls(estimator, **fields)
            found = fitted._answer(_probe(fitted.width or estimator.n_features_in_))
            if fitted.answers is not None and not _agree(found, fitted.answers):
                raise ValueError("its predictions have changed")
            return fitted

    def _answer(self, x: np.ndarray) -> np.ndarray:
        with _blamed(self.estimator, "could not predict"):
            answer = _outputs(self.estimator, x)
            if not np.isfinite(answer).all():
                raise ValueError(f"it answered {answer[~np.isfinite(answer)][0]}, which is no finite number")
        return answer


def _outputs(estimator: Any, x: np.ndarray) -> np.ndarray:
    """(m, k) a regressor's predictions or a classifier's probabilities."""
    if isinstance(estimator, Chain):
        return estimator(x)
    soft = is_classifier(estimator) and hasattr(estimator, "predict_proba")
    answer = np.asarray(estimator.predict_proba(x) if soft else estimator.predict(x), np.float64)
    if answer.shape[:1] != (len(x),):
        raise ValueError(f"{len(x):,} rows gave an answer of shape {answer.shape}")
    answer = answer[:, None] if answer.ndim == 1 else answer
    return (answer == estimator.classes_) * 1.0 if is_classifier(estimator) and not soft else answer


def _verified_chain(estimator: Any, x: np.ndarray) -> Chain | None:
    """The estimator as plain arrays, if they answer as it does."""
    with suppress(ValueError, IndexError):  # settings that the conversion does not know can misshape it
        if (chain := as_chain(estimator)) and _agree(chain(x), _outputs(estimator, x)):
            return chain
    return None


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """To about single precision, in which scikit-learn works when it is given that."""
    return found.shape == expected.shape and np.allclose(found, expected, 0, 1e-4 * np.abs(expected).max())


def _probe(width: int) -> np.ndarray:
    """Made-up rows of standardised features, the same under every release of NumPy."""
    return 2 * np.sin(np.arange(16.0 * width) ** 2).reshape(16, width)


def _seed(estimator: Any, rng: np.random.Generator) -> None:
    """Set each unset `random_state`: the estimator's own, its parts', and those of splitters and grids."""
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            estimator.set_params(**{name: int(rng.integers(2**31))})
    held = list(estimator.get_params().values())
    for value in held:
        if isinstance(value, dict | list | tuple):
            held += value.values() if isinstance(value, dict) else value
        elif hasattr(value, "get_params") and not isinstance(value, type):
            _seed(value, rng)
        elif getattr(value, "random_state", 0) is None and getattr(value, "shuffle", True):
            value.random_state = int(rng.integers(2**31))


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
    if not hasattr(template, "__sklearn_tags__"):  # so the default oracle never waits for the import
        return False
    from sklearn import base

    return base.is_classifier(template)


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
            f"The oracle {name_of(estimator) or 'that you gave'} {what} ({type(error).__name__}: {error}). "
            "Check its settings, or leave `oracle` out to use the default."
        ) from error
