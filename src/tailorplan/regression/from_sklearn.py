"""Read the common scikit-learn estimators into plain arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailorplan.regression.plain import Branches, Chain, Linear, Link, Median, Products, Scale, Stage, Trees


def as_chain(estimator: Any) -> Chain | None:
    """A regressor's predictions, or a classifier's probabilities, as a chain; None for other kinds.

    Only the fitted attributes are read, so this also serves for an estimator from another release.
    """
    try:
        return Chain(tuple(_stages(estimator)))
    except (NotImplementedError, AttributeError, KeyError):
        return None


def _stages(fitted: Any) -> list[Stage]:
    if fitted is None or isinstance(fitted, str):  # a pipeline's 'passthrough'
        return []
    library, _, module = type(fitted).__module__.partition(".")
    family, name = module.partition(".")[0], type(fitted).__name__
    if library != "sklearn":  # a subclass may predict in its own way
        raise NotImplementedError
    if name == "Pipeline":
        return [stage for _, step in fitted.steps for stage in _stages(step)]
    if family == "model_selection":
        return _stages(fitted.best_estimator_)
    if family == "linear_model" or name in ("LinearSVR", "LinearSVC", "LinearDiscriminantAnalysis"):
        return _linear(fitted)
    if name in ("MLPRegressor", "MLPClassifier"):
        return _network(fitted)
    if family == "tree":
        return [_trees([fitted], [_leaves(fitted)])]
    if name.startswith(("RandomForest", "ExtraTrees")):
        trees = fitted.estimators_
        return [_trees(trees, [_leaves(tree) for tree in trees]), Scale(scale=float(len(trees)))]
    if name.startswith("GradientBoosting"):
        return _boosted(fitted)
    if name.startswith("HistGradientBoosting"):
        return _histogram_boosted(fitted)
    if name.startswith(("AdaBoost", "BaggingRegressor", "VotingRegressor", "MultiOutputRegressor")):
        return _committee(fitted, name)
    return _transformer(fitted, family, name)


def _transformer(fitted: Any, family: str, name: str) -> list[Stage]:
    match name:
        case "StandardScaler":
            centre = fitted.mean_ if fitted.with_mean else 0.0
            return [Scale(centre, fitted.scale_ if fitted.with_std else 1.0)]
        case "RobustScaler":
            centre = fitted.center_ if fitted.with_centering else 0.0
            return [Scale(centre, fitted.scale_ if fitted.with_scaling else 1.0)]
        case "MinMaxScaler":
            bounds = fitted.feature_range if fitted.clip else Scale.bounds
            return [Scale(gain=fitted.scale_, shift=fitted.min_, bounds=bounds)]
        case "MaxAbsScaler":
            return [Scale(scale=fitted.scale_, bounds=(-1, 1) if vars(fitted).get("clip") else Scale.bounds)]
        case "SimpleImputer" if np.isnan(fitted.missing_values):  # an oracle's features have no gaps
            return []
        case "PCA":
            spread = np.sqrt(fitted.explained_variance_).clip(np.finfo(float).eps) if fitted.whiten else 1.0
            return [Scale(fitted.mean_), Linear(fitted.components_.T), Scale(scale=spread)]
        case "PolynomialFeatures":
            powers = fitted.powers_
            factors = np.zeros((len(powers), max(powers.sum(1).max(), 1)), np.int64)
            for row, power in zip(factors, powers, strict=True):
                row[: power.sum()] = np.repeat(np.arange(len(power)) + 1, power)
            return [Products(factors)]
    if family == "feature_selection":
        return [_selection(fitted.get_support(indices=True))]
    raise NotImplementedError


def _selection(features: np.ndarray) -> Stage:
    return Products(np.asarray(features)[:, None] + 1)


def _linear(fitted: Any) -> list[Stage]:
    scores = Linear(np.atleast_2d(fitted.coef_).T, np.asarray(fitted.intercept_))
    if not _classifies(fitted):
        return [scores, *_inverse_link(vars(fitted).get("_base_loss"))]
    if not hasattr(fitted, "predict_proba"):
        return [scores, *_classes(fitted, "argmax")]
    if type(fitted).__name__ == "SGDClassifier":
        if fitted.loss != "log_loss":
            raise NotImplementedError
        if len(fitted.classes_) > 2:  # each class against the rest
            return [scores, Link("log-logistic"), Link("softmax")]
    return [scores, *_classes(fitted)]


def _network(fitted: Any) -> list[Stage]:
    stages: list[Stage] = []
    for weights, bias in zip(fitted.coefs_, fitted.intercepts_, strict=True):
        stages += [Linear(weights, bias), Link(fitted.activation)]
    return stages[:-1] + (_classes(fitted) if _classifies(fitted) else [Link(fitted.out_activation_)])


def _boosted(fitted: Any) -> list[Stage]:
    if fitted.init not in (None, "zero"):
        raise NotImplementedError
    rounds, outputs = fitted.estimators_, np.eye(fitted.estimators_.shape[1])
    leaves = [fitted.learning_rate * _leaves(tree) * outputs[k] for (_, k), tree in np.ndenumerate(rounds)]
    start = fitted._raw_predict_init(np.zeros((1, fitted.n_features_in_), np.float32))[0]
    gain = 2.0 if fitted.loss == "exponential" else 1.0
    link = _classes(fitted) if _classifies(fitted) else []
    return [_trees(list(rounds.flat), leaves), Scale(gain=gain, shift=gain * start), *link]


def _histogram_boosted(fitted: Any) -> list[Stage]:
    if fitted._preprocessor is not None:  # it splits on categories
        raise NotImplementedError
    outputs, parts = np.eye(fitted.n_trees_per_iteration_), []
    for trees in fitted._predictors:
        for output, tree in zip(outputs, trees, strict=True):
            nodes = tree.nodes
            children = np.column_stack([nodes["left"], nodes["right"]]) * (nodes["is_leaf"] == 0)[:, None]
            values = nodes["value"][:, None] * output
            parts.append((children, nodes["feature_idx"], nodes["num_threshold"], values))
    link = _classes(fitted) if _classifies(fitted) else _inverse_link(fitted._loss)
    return [_joined(parts, single=False), Scale(shift=fitted._baseline_prediction[0]), *link]


def _committee(fitted: Any, name: str) -> list[Stage]:
    members = [_stages(member) for member in fitted.estimators_]
    count, end = len(members), []
    if name == "BaggingRegressor":
        seen = fitted.estimators_features_
        members = [[_selection(features), *member] for features, member in zip(seen, members, strict=True)]
        end = [_mean(np.ones(count), getattr(fitted.estimators_[0], "n_outputs_", 1))]
    elif name == "VotingRegressor":
        end = [_mean(np.array(fitted._weights_not_none or [1.0] * count, float))]
    elif name == "AdaBoostRegressor":
        end = [Median(fitted.estimator_weights_[:count])]
    elif name == "AdaBoostClassifier":  # SAMME: the members vote, and the shares of the votes are scores
        classes = len(fitted.classes_)
        members = [[*member, Link("argmax")] for member in members]
        gain = Scale(gain=classes / max(classes - 1, 1) ** 2)
        end = [_mean(fitted.estimator_weights_[:count], classes), gain, Link("softmax")]
    return [Branches(tuple(Chain(tuple(member)) for member in members)), *end]


def _mean(weights: np.ndarray, width: int = 1) -> Stage:
    """The weighted mean of branches that have `width` outputs each."""
    return Linear(np.kron(weights[:, None] / weights.sum(), np.eye(width)))


def _classifies(fitted: Any) -> bool:
    from sklearn.base import ClassifierMixin

    return isinstance(fitted, ClassifierMixin)


def _classes(fitted: Any, link: str = "softmax") -> list[Stage]:
    """From scores to the classes' probabilities. Two classes share one score, the second's."""
    return [Linear(np.array([[0.0, 1.0]])), Link(link)] if len(fitted.classes_) == 2 else [Link(link)]


def _inverse_link(loss: Any) -> list[Stage]:
    return [Link({"IdentityLink": "identity", "LogLink": "exp"}[type(loss.link).__name__])] if loss else []


def _leaves(tree: Any) -> np.ndarray:
    """(N, k) a regression tree's outputs, or a classification tree's probabilities."""
    values: np.ndarray = tree.tree_.value
    return values.reshape(len(values), -1)


def _trees(trees: Sequence[Any], leaves: Sequence[np.ndarray]) -> Trees:
    parts = [
        (np.column_stack([t.children_left, t.children_right]).clip(0), t.feature, t.threshold, values)
        for t, values in zip((tree.tree_ for tree in trees), leaves, strict=True)
    ]
    return _joined(parts, single=True)


def _joined(parts: Sequence[tuple[np.ndarray, ...]], single: bool) -> Trees:
    """One array of nodes, from each tree's children, features, thresholds and values."""
    children, feature, threshold, values = map(np.concatenate, zip(*parts, strict=True))
    sizes = np.array([len(part[0]) for part in parts])
    roots, split = np.cumsum(sizes) - sizes, children[:, :1] > 0
    children = (children + np.repeat(roots, sizes)[:, None]) * split
    feature = feature * split[:, 0]
    return Trees(
        roots, children.astype(np.int32), feature.astype(np.int32), threshold, values * ~split, single
    )
