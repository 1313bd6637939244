"""An estimator with no plain form, as bytes: in skops' data-only format, or a pickle if that is allowed."""

import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from tailorplan.data.labels import listed
from tailorplan.errors import InputError
from tailorplan.regression import splines

# scikit-learn puts its release into every estimator's state.
_RELEASE = re.compile(rb"_sklearn_version.*?(\d+\.\d+(?:\.\d+)?(?:\.?(?:dev|rc|post)\d+)?)", re.S)
_LIBRARIES = {"scikit-learn": "sklearn", "scipy": "scipy", "numpy": "numpy", "skops": "skops"}
_TREE = "sklearn.tree._tree.Tree"
_BOOSTED_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
# What skops does not trust by itself, and we do: trees, which `_check_trees` vets, plain records
# and arithmetic.
_TRUSTED = [
    _TREE,
    _BOOSTED_TREE,
    "numpy.dtype",
    "numpy.asarray",
    ".".join(splines.STAND_IN),
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn._loss.loss.HalfTweedieLossIdentity",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.metrics._classification.log_loss",
    "sklearn.metrics._regression.mean_absolute_error",
    "sklearn.metrics._regression.mean_squared_error",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
]
_ROW_ATTRIBUTES = {
    "X_",  # label propagation
    "X_fit_",  # kernel ridge, kernel PCA
    "X_train_",  # Gaussian processes
    "_fit_X",  # nearest neighbours, KNNImputer
    "_raw_data",
    "_training_data",
    "component_indices_",  # Nystroem's components are rows
    "cluster_centers_indices_",
    "support_vectors_",
    "x_scores_",  # partial least squares keeps each row's projection
}


def to_bytes(
    estimator: Any, name: str, n_rows: int, allow_rows: bool, allow_pickle: bool
) -> tuple[bytes, bool]:
    """The estimator's bytes, and whether they are a pickle. It was fitted to `n_rows` rows."""
    objects: list[Any] = []
    try:
        _walk(estimator, objects.append)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The oracle {name} cannot be saved ({error}). Define its classes and functions at the top "
            "level of a module, with no lambdas."
        ) from error
    data, obstacle = _as_data(splines.with_stand_ins(estimator, objects))
    needs = {}
    if not allow_rows and any(_keeps_rows(found, n_rows) for found in objects):
        needs["allow_rows=True"] = "it keeps rows of the log, which whoever has the file could read"
    if not allow_pickle and obstacle:
        needs["allow_pickle=True"] = (
            f"it cannot be stored as data only ({obstacle}), so loading it would run code"
        )
    if needs:
        raise InputError(
            f"The oracle {name} was not saved: {', and '.join(needs.values())}. To accept that, call "
            f"`policy.save(path, {', '.join(needs)})`. Linear models, trees, forests, boosting and the "
            "default oracle need no such option."
        )
    return (splines.pickled(estimator), True) if obstacle else (data, False)


def check_consent(pickled: bool, allow_pickle: bool) -> None:
    if pickled and not allow_pickle:
        raise InputError(
            "This policy's oracle is stored as a pickle, and loading a pickle can run any code. If you trust "
            "the file, open it in Python with `tailorplan.load(path, allow_pickle=True)`."
        )


def from_bytes(data: bytes, pickled: bool) -> Any:
    if not pickled:
        import skops.io

        estimator = skops.io.loads(splines.for_reading(data), trusted=_TRUSTED)
        _check_trees(estimator)
        return estimator
    try:
        return splines.unpickled(data)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"This policy's oracle needs code that is not here ({error}). Install or define it first."
        ) from error


def releases() -> dict[str, str]:
    """Those of the libraries on whose private state a stored estimator may depend."""
    return {library: import_module(module).__version__ for library, module in _LIBRARIES.items()}


@contextmanager
def needing_its_releases(data: bytes, pickled: bool, saved: Mapping[str, str]) -> Iterator[bool]:
    """Yield whether the `releases` that are here saved the estimator. If not, a failure names which did.

    saved: those that the file lists. Earlier files list none, and tell only scikit-learn's.
    """
    from sklearn.exceptions import InconsistentVersionWarning

    text = data if pickled else zipfile.ZipFile(io.BytesIO(data)).read("schema.json")
    if found := _RELEASE.search(text):
        saved = {**saved, "scikit-learn": found[1].decode()}
    if not (other := {name: here for name, here in releases().items() if saved.get(name, here) != here}):
        yield True
        return
    try:
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            yield False
    except Exception as error:  # another release's attributes can fail anywhere
        raise InputError(
            f"This policy's oracle was saved with {' and '.join(f'{name} {saved[name]}' for name in other)}, "
            f"and does not work with the {' and '.join(other.values())} here ({error.__cause__ or error}). "
            f"Install what saved it (pip install {' '.join(f'{name}=={saved[name]}' for name in other)}), or "
            "fit the policy again."
        ) from error


def _as_data(estimator: Any) -> tuple[bytes, str]:
    """skops' bytes, or else what stands in the way of loading them."""
    import skops.io
    from skops.io.exceptions import UnsupportedTypeException

    try:
        _check_trees(estimator)
        data = skops.io.dumps(estimator)
        unknown = [name for name in skops.io.get_untrusted_types(data=data) if name not in _TRUSTED]
    except (UnsupportedTypeException, TypeError, ValueError, RecursionError) as error:
        return b"", str(error)
    return splines.for_writing(data), f"it holds {listed(unknown, 3)}" if unknown else ""


def _walk(root: Any, visit: Callable[[Any], None]) -> None:
    """Visit every object that `root` holds, each before its contents are read."""

    class Walker(pickle.Pickler):
        def persistent_id(self, found: Any) -> int | None:
            visit(found)
            return 0 if isinstance(found, np.ndarray) and not found.dtype.hasobject else None

    Walker(io.BytesIO()).dump(root)


def _keeps_rows(found: Any, n_rows: int) -> bool:
    if isinstance(found, type) or not hasattr(found, "fit"):
        return False
    held = getattr(found, "__dict__", {})
    foreign = not type(found).__module__.startswith("sklearn.")
    as_long_as_rows = (getattr(value, "shape", ())[:1] == (n_rows,) for value in held.values())
    return not _ROW_ATTRIBUTES.isdisjoint(held) or (foreign and any(as_long_as_rows))


def _check_trees(estimator: Any) -> None:
    """Raise ValueError unless every tree stays within its nodes and its owner's features.

    scikit-learn follows a tree's indices without checking them.
    """
    widths: dict[int, int] = {}

    def claim(trees: Any, width: int) -> None:
        for tree in trees:
            widths[id(tree)] = min(width, widths.get(id(tree), width))

    def visit(found: Any) -> None:
        kind, held = f"{type(found).__module__}.{type(found).__name__}", getattr(found, "__dict__", {})
        if isinstance(found, type):
            return
        if "tree_" in held:
            claim([found.tree_], found.n_features_in_)
        elif "_predictors" in held and held.get("_preprocessor") is None:
            claim((tree for stage in found._predictors for tree in stage), found.n_features_in_)
        elif isinstance(stages := held.get("estimators_"), np.ndarray):  # gradient boosting
            claim((stage.tree_ for stage in stages.flat), found.n_features_in_)
        elif kind in (_TREE, _BOOSTED_TREE):
            if kind == _TREE and found.node_count != found.capacity:
                raise ValueError("a tree miscounts its nodes")
            trees.append(found)

    trees: list[Any] = []
    _walk(estimator, visit)
    for tree in trees:
        if hasattr(tree, "nodes"):
            nodes = tree.nodes
            left, right, feature = nodes["left"], nodes["right"], nodes["feature_idx"]
            split = nodes["is_leaf"] == 0
            if nodes["is_categorical"].any():
                raise ValueError("a tree splits on categories")
        else:
            left, right, feature = tree.children_left, tree.children_right, tree.feature
            split = left != -1
        node, children, used = np.flatnonzero(split), np.stack([left, right])[:, split], feature[split]
        inside = ((children > node) & (children < len(split))).all() and len(split) > 0
        if not inside or ((used < 0) | (used >= widths.get(id(tree), 0))).any():
            raise ValueError("a tree points outside its nodes or features")
