"""The default oracle's kernels against plain NumPy, on shapes that do not fill their blocks."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from tailorplan._runtime.simd import WIDTH
from tailorplan.learners.tabular.hierarchical.design import Design
from tailorplan.learners.tabular.hierarchical.inputs import KNOTS, Inputs
from tailorplan.learners.tabular.hierarchical.objective import Objective, noise
from tailorplan.learners.tabular.hierarchical.part import HierarchicalPart, Member
from tailorplan.learners.tabular.hierarchical.subsample import sketch
from tailorplan.learners.tabular.hierarchical.sweep import IDENTITY, LOGISTIC, SOFTMAX, Data, scratch, sweep
from tailorplan.learners.tabular.hierarchical.task import Task
from tailorplan.learners.tabular.oracle import Rows
from tailorplan.planning.mdps import Support

each_link = pytest.mark.parametrize("link", [SOFTMAX, IDENTITY, LOGISTIC])
each_depth = pytest.mark.parametrize("units", [0, WIDTH])


def activated(value):
    length = np.sqrt(value * value + 1)
    return np.where(np.arange(WIDTH) % 2, value / length, length - 1.4)


def scored(weights, x, slots, shift):
    """One row's scores, from `x` padded to whole vectors."""
    z0, u0 = len(x), len(x) + WIDTH
    if weights.shape[1] > z0:
        x = np.append(x, activated(x @ weights[:z0, z0:u0]))
        x = np.append(x, activated(x @ weights[:u0, u0:] + weights[shift, u0:]))
    return weights[slots] @ x


def padded_inputs(rng, n, inputs):
    x = np.zeros((n, inputs + -inputs % WIDTH), np.float32)
    x[:, :inputs] = rng.uniform(-1, 1, (n, inputs))
    x[:, 0] = 1
    return x


def random_rows(link, units, inputs, lengths, edges=(1, 2, 5)):
    """Rows on a few pairs with so many `edges`, some of them with no weight, and random weights."""
    rng, m = np.random.default_rng(inputs), sum(lengths)
    x = padded_inputs(rng, len(lengths), inputs)
    inner, pair = x.shape[1] + units if units else 0, rng.integers(len(edges), size=m)
    first, count = inner + np.cumsum([0, *edges])[pair], np.take(edges, pair)
    seen = rng.integers(count)
    if link != SOFTMAX:
        first, count, seen = first + seen, np.ones(m), rng.integers(2, size=m)
    precision = rng.lognormal(size=m) * (np.arange(m) % 7 != 1)
    places = np.array([first, count, inner + sum(edges) + pair], np.int32)
    data = Data(x, np.cumsum([0, *lengths]), *places, *np.float32([seen, precision]), inputs, link)
    weights = rng.normal(0, 0.2, (inner + sum(edges) + len(edges), x.shape[1] + 2 * units))
    return data, weights.astype(np.float32)


def each_row(data, cases):
    """Its position, its slots, and its scores as a function of the weights."""
    for case in cases:
        for row in range(*data.starts[case : case + 2]):
            slots = data.first_slot[row] + np.arange(data.outcomes[row])
            yield row, slots, lambda at, x=data.x[case], s=slots, r=row: scored(at, x, s, data.shift[r])


def swept(data, cases, weights, planes):
    most, sums = data.outcomes.max(), np.zeros((planes, *weights.shape), np.float32)
    scores = np.zeros((len(data.seen), most), np.float32)
    sweep(data, cases, weights, scratch(weights.shape[1], most), scores, sums, noise())
    return sums if planes else scores


def mean_of(link, scores):
    return {SOFTMAX: softmax, IDENTITY: np.positive, LOGISTIC: expit}[link](scores)


def derivative(function, at, direction):
    """By a complex step, which is exact to rounding."""
    return function(at + 1e-20j * direction.astype(float)).imag * 1e20


@each_link
@each_depth
@pytest.mark.parametrize(
    ("inputs", "lengths", "edges"),
    [
        (1, [1], (2,)),
        (15, [0, 3, 0, 0, 2, 0], (1, 2, 5)),
        (16, [16, 16, 0], (1, 2, 5)),
        (17, [37, 1, 18], (1, 2, 5)),
        (31, [1] * 35, (1,)),
        (32, [5, 9, 4], (3, 600)),
        (33, [15, 2, 0, 17], (1, 2, 5)),
        (47, [4] * 9, (1, 2, 5)),
        (65, [7, 11], (1, 2, 5)),
    ],
)
def test_a_sweep_gives_the_scores_and_the_gradient(link, units, inputs, lengths, edges):
    data, weights = random_rows(link, units, inputs, lengths, edges)
    rng = np.random.default_rng(0)
    cases = rng.permutation(len(lengths))[len(lengths) > 3 :]
    scores, gradient = swept(data, cases, weights, 0), swept(data, cases, weights, 1)[0]
    directions, slopes = rng.standard_normal((3, *weights.shape)), np.zeros(3)
    for row, slots, score in each_row(data, cases):
        np.testing.assert_allclose(scores[row, : len(slots)], score(weights), atol=1e-4)
        seen = np.arange(len(slots)) == data.seen[row] if link == SOFTMAX else data.seen[row]
        push = data.precision[row] * (mean_of(link, score(weights)) - seen)
        slopes += [push @ derivative(score, weights, direction) for direction in directions]
    np.testing.assert_allclose((directions * gradient).sum((1, 2)), slopes, rtol=1e-3, atol=3e-3)


def information(link, scores):
    """The Fisher information of one row's scores."""
    mean = mean_of(link, scores)
    return np.eye(1) if link == IDENTITY else np.diag(mean) - np.outer(mean, mean)


@each_link
@each_depth
def test_a_sweep_gives_the_fisher_diagonal_of_the_scores_weights(link, units):
    data, weights = random_rows(link, units, 17, [19, 0, 2, 14])
    cases, expected = np.arange(4), np.zeros((2, *weights.shape))
    for row, slots, score in each_row(data, cases):
        first = np.arange(len(weights))[:, None] == slots[0]
        features = np.array([derivative(score, weights, first * one)[0] for one in np.eye(weights.shape[1])])
        squares, fisher = data.precision[row] * features**2, information(link, score(weights))
        expected[0, slots] += np.outer(softmax(score(weights)) if link == SOFTMAX else fisher, squares)
        expected[1, slots[0]] += fisher.trace() * squares
    own, planes = slice(data.first_slot.min(), data.shift.min()), 1 + (link == SOFTMAX)
    found = swept(data, cases, weights, 2)
    np.testing.assert_allclose(found[:planes, own], expected[:planes, own], rtol=1e-3, atol=1e-4)


@each_link
def test_the_probes_give_the_fisher_diagonal_of_the_layers_on_average(link):
    data, weights = random_rows(link, WIDTH, 3, [2, 0, 4, 1], (2, 5))
    cases, repeats, z0, u0 = np.arange(4), 3000, WIDTH, 2 * WIDTH
    found = swept(data, np.tile(cases, repeats), weights, 2)[0] / repeats
    for place in ((0, z0), (2, z0 + 5), (1, u0), (z0 + 3, u0 + 7), (data.shift[0], u0 + 2)):
        direction, expected = np.zeros(weights.shape), 0
        direction[place] = 1
        for row, _, score in each_row(data, cases):
            slope = derivative(score, weights, direction)
            expected += data.precision[row] * slope @ information(link, score(weights)) @ slope
        assert found[place] == pytest.approx(expected, rel=0.1)  # a mean of 3,000 squares errs by 3%


def random_task(link, inputs, n):
    """Three steps. Some pairs have no edge, one edge or no row, and every tenth episode has no row."""
    rng, edges = np.random.default_rng(inputs), np.array([3, 0, 1, 2, 4, 2])
    support = Support.of(3, 2, np.arange(6).repeat(edges), np.concatenate([np.arange(k) for k in edges]))
    case, step = np.divmod(np.arange(3 * n), 3)
    case, step = case[case % 10 != 1], step[case % 10 != 1]
    m, edge = len(case), rng.choice(np.flatnonzero(support.pair != 3), len(case))
    rows = Rows(
        support, 3, -rng.random(len(support)), np.arange(3), np.arange(2), np.empty((n, 0)), np.zeros(n, int),
        case, step, support.pair[edge], edge, rng.random(m), rng.lognormal(0, 2, m), step == 2,
        support.next_state < 3,
    )  # fmt: skip
    x = padded_inputs(rng, n, inputs)[:, :inputs]
    return Task(Design(rows, link != SOFTMAX), x, link, rows.reward.astype(np.float32))


def dense(groups, n_slots):
    """(slots, effects) what each effect adds to each slot."""
    counts = np.concatenate([group.counts for group in groups])
    slots, values = (np.concatenate([getattr(g, name) for g in groups]) for name in ("slots", "values"))
    table = np.zeros((n_slots, len(counts)))
    table[slots, np.arange(len(counts)).repeat(counts)] = values
    return table


@each_link
@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize(("inputs", "n"), [(1, 1), (1, 30), (17, 4)])
def test_the_slots_that_rows_read_give_the_whole_designs_loss(link, stepped, inputs, n):
    task, rng = random_task(link, inputs, n), np.random.default_rng(0)
    design, rows, groups = task.design, task.design.rows, task.design.scores
    objective, table = Objective(task, groups, inputs, 0), dense(groups, 4 * task.design.block)
    live = np.array([[stepped or not group.stepped] * objective.width for group in groups])
    alive = live[:, 0].repeat(np.diff(objective.bounds))
    effects = (rng.normal(0, 0.05, (len(alive), objective.width)) * alive[:, None]).astype(np.float32)
    slopes, curvatures = np.zeros((2, *effects.shape), np.float32)
    objective.slope(live, effects, np.arange(n), slopes)
    objective.curvature(live, effects, np.arange(n), curvatures)

    gradient, fisher = np.zeros((2, len(effects), inputs))
    for row, (first, count, taken) in enumerate(task.choices.T):
        slots, x, weight = first + np.arange(count), task.x[rows.case[row]], rows.weight[row]
        reading = (table[slots] + table[slots + (1 + rows.step[row]) * design.block]) * alive
        scores = reading @ effects[:, :inputs] @ x + rows.prior[slots] * (link == SOFTMAX)
        seen = np.arange(count) == taken if link == SOFTMAX else task.target[row]
        gradient += weight * np.outer((mean_of(link, scores) - seen) @ reading, x)
        fisher += weight * np.outer((information(link, scores) @ reading * reading).sum(0), x * x)
    np.testing.assert_allclose(slopes[:, :inputs], gradient, atol=1e-4 * rows.weight.sum())
    if link != SOFTMAX or (inputs == 1 and not stepped):  # otherwise it pools a cell's probabilities
        np.testing.assert_allclose(curvatures[:, :inputs], fisher, rtol=2e-3, atol=1e-4 * rows.weight.sum())


@each_link
@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize("inputs", [1, 3])
def test_a_sketch_has_each_cells_precision_in_rows_of_its_cases(link, stepped, inputs):
    task, cases = random_task(link, inputs, 900), np.arange(0, 900, 2)
    objective, case = Objective(task, task.design.scores, inputs, 0), task.design.rows.case
    data = objective.view(np.full((len(task.design.scores), WIDTH), stepped)).data
    sample, shown = sketch(task, data, cases), case % 2 == 0
    assert len(sample.x) < shown.sum() / 2 and sketch(task, data, cases[:0]) is None
    np.testing.assert_allclose(
        np.bincount(sample.first_slot, sample.precision, data.first_slot.max() + 1),
        np.bincount(data.first_slot, data.precision * shown),
        rtol=1e-5,
    )
    whole = np.c_[data.x[case], data.first_slot, data.outcomes, data.seen][shown]
    picked = np.c_[sample.x, sample.first_slot, sample.outcomes, sample.seen]
    assert set(map(tuple, picked)) <= set(map(tuple, whole))


@each_link
@each_depth
@pytest.mark.parametrize(
    ("inputs", "edges", "n"),
    [(1, [1], 1), (3, [0, 1, 2, 3, 4, 0], 17), (17, [200, 1, 5], 3), (32, [2, 7], 2)],
)
def test_predictions_follow_weights_that_vary_by_phase(link, units, inputs, edges, n):
    rng, offsets = np.random.default_rng(inputs), np.cumsum([0, *edges])
    x, outcomes, phases = padded_inputs(rng, n, inputs), sum(edges), np.array([0, 0, 1, 2, 3])
    inner, block = x.shape[1] + units if units else 0, outcomes + len(edges)
    effects = rng.normal(0, 0.3, (inner + 5 * block, x.shape[1] + 2 * units)).astype(np.float32)
    by_phase = effects[inner + block :].reshape(4, block, -1)
    by_phase *= np.arange(effects.shape[1]) % 3 == 0
    by_phase[:, outcomes:], by_phase[2] = 0, by_phase[1]
    each = np.arange(len(effects) + 1)
    member = Member(
        inputs, units, effects, 0 * effects, each, np.int32(each[:-1]), np.ones(len(effects), np.float32)
    )
    knots, prior = np.tile(np.linspace(-1, 1, KNOTS), (inputs - 1, 1)), -rng.random(outcomes)
    low, span, limits = (0.0, 1.0, (-np.inf, np.inf)) if link == SOFTMAX else (2.0, 3.0, (-1.0, 1.5))
    part = HierarchicalPart(
        Inputs(np.arange(inputs - 1), knots, knots), (member,), np.ones(1), offsets, outcomes, phases, prior,
        np.zeros((2, outcomes), int), np.zeros((2, outcomes), np.float32), link, low, span, limits,
    )  # fmt: skip
    found = part.predict(x[:, 1:inputs])
    assert found.tables.shape[0] == 3  # two of the phases are alike
    for step, phase in enumerate(phases):
        weights = effects[: inner + block].copy()
        weights[inner:] += by_phase[phase]
        for pair in np.flatnonzero(edges):
            own = np.arange(*offsets[pair : pair + 2])
            for case in range(n):
                scores = scored(weights, x[case], inner + own, inner + outcomes + pair) + prior[own]
                expected = low + span * mean_of(link, scores.clip(*limits))
                np.testing.assert_allclose(found[step][own, case], expected, rtol=1e-3, atol=1e-4)
