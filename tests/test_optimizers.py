import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import gpureg
from gpureg.optimizers.catalogue import OPTIMIZERS
from gpureg.optimizers.driver import maximize
from gpureg.optimizers.evolution import others
from gpureg.optimizers.protocol import Problem
from gpureg.optimizers.random import Streams
from gpureg.recipe import Recipe
from gpureg.surrogates.catalogue import SURROGATES

REACH, TOP = np.array([40.0, 30, 20]), np.array([11.0, -7, 5])


def bowl(candidates):
    scores = 1 / (1 + (((candidates - TOP) / 10) ** 2).sum(axis=-1))
    return np.where(np.isnan(scores) | (candidates[..., 0] < -35), -np.inf, scores)


def problem(runs=(0, 1, 2), evaluations=3000, **options):
    return Problem(len(runs), REACH, evaluations, Streams(7, np.array(runs)), **options)


VARIANTS = [f"ga:selection={name}" for name in ("tournament", "truncation", "universal")]
VARIANTS += [f"ga:crossover={name}" for name in ("single-point", "k-point", "even-odd", "blend")]
VARIANTS += [f"ga:mutation={name}" for name in ("cauchy", "gaussian")] + [
    "session-hs:batch=1",
    "es:plus=false",
]


@pytest.mark.parametrize("name", [*OPTIMIZERS, *VARIANTS])
def test_an_optimizer_finds_the_top_and_a_run_ignores_the_runs_beside_it(name):
    optimizer = Recipe.of(optimizer=name).optimizer
    together, alone = (maximize(bowl, optimizer, problem(runs)) for runs in ((0, 1, 2), (1,)))
    assert np.abs(together.parameters - TOP).max() < (1.5 if name == "ghs" else 0.7)
    assert np.array_equal(together.parameters[1], alone.parameters[0])


@pytest.mark.parametrize("name", ["ga", "har", "session-hs", "de", "pso", "es", "one-plus-one"])
def test_one_lucky_score_does_not_win_on_fresh_samples(name):
    calls = []

    def lucky_once(candidates):
        calls.append(None)
        return bowl(candidates) + 100 * (len(calls) == 1) * (np.arange(candidates.shape[1]) == 0)

    best = maximize(lucky_once, OPTIMIZERS[name](), problem(evaluations=8000, noisy=True))
    assert np.abs(best.parameters - TOP).max() < 1


def test_a_periodic_parameter_wraps_and_others_stop_at_the_wall():
    confined = problem(periodic=np.array([False, False, True])).confine(np.array([50.0, -31, 25]))
    assert confined.tolist() == [40, -30, -15]


def test_the_stopping_rule_saves_evaluations_run_by_run():
    best = maximize(bowl, gpureg.DifferentialEvolution(tolerance=1e-4), problem(range(8), 20_000))
    assert best.evaluations.max() < 5000
    assert len(set(best.evaluations)) > 1
    assert np.abs(best.parameters - TOP).max() < 0.1


def test_streams_are_uniform_and_others_are_distinct():
    from scipy import stats

    assert stats.kstest(Streams(0, np.arange(50)).uniform(400).ravel(), "uniform").pvalue > 0.01
    picked = np.zeros((3, 500), int)
    assert (range(4) == np.sort([picked, *others(picked, 4, problem(), 3)], axis=0).T).all()


@pytest.mark.parametrize("selection", ["roulette", "universal"])
def test_selection_is_in_proportion_to_the_score_above_the_least(selection):
    scores = np.tile([-5.0, -4, -2, -1e30], (3, 1))
    parents = gpureg.GeneticAlgorithm(selection=selection).parents(scores, problem(), 4000)
    np.testing.assert_allclose(np.bincount(parents[2], minlength=4) / 4000, [0, 0.25, 0.75, 0], atol=0.02)


@pytest.mark.parametrize(
    ("crossover", "children"),
    [("even-odd", {(0, 1, 0)}), ("single-point", {(0, 1, 1), (0, 0, 1)}), ("k-point", {(0, 1, 0)})],
)
def test_crossovers_cut_where_the_thesis_says(crossover, children):
    crossed = gpureg.GeneticAlgorithm(crossover=crossover, crossover_rate=1).cross(
        np.zeros((3, 20, 3)), np.ones((3, 20, 3)), problem()
    )
    assert set(map(tuple, crossed[0, :20])) == children
    assert (crossed[:, :20] + crossed[:, 20:] == 1).all()


def test_a_swap_exchanges_two_genes_in_proportion_to_their_ranges():
    genes = np.tile([0.1, 0.2, 0.3] * REACH, (3, 9, 1))
    swapped = gpureg.GeneticAlgorithm(mutation="swap", mutation_rate=1).mutate(genes, problem(), 0)
    np.testing.assert_allclose(np.sort(swapped / REACH), genes / REACH)
    assert (~np.isclose(swapped, genes)).sum(axis=2).min() == 2


def test_powell_leaves_no_thread_behind_when_the_budget_ends():
    before = set(threading.enumerate())
    maximize(bowl, gpureg.Powell(), problem(evaluations=5))
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize("name", SURROGATES)
def test_a_surrogate_learns_a_smooth_score(name):
    points = problem().anywhere(700)[0].clip(-35)
    predict = SURROGATES[name]().fit(points[:500], bowl(points[:500]))
    assert np.abs(predict(points[500:]) - bowl(points[500:])).mean() < 0.2 * bowl(points).std()


@pytest.mark.parametrize("name", ["har:tolerance=0", "session-hs", "ga"])
def test_a_surrogate_saves_nearly_half_and_only_true_scores_name_the_answer(name):
    optimizer, task, scored = Recipe.of(optimizer=name).optimizer, problem(evaluations=4000), []

    def counted(candidates):
        scored.append(candidates.shape[1])
        return bowl(candidates)

    best = maximize(
        counted, optimizer, task, gpureg.SupportVectorRegression().screen(optimizer, task, on_gpu=False)
    )
    assert best.evaluations.tolist() == [sum(scored)] * 3
    assert sum(scored) < 0.56 * 4000
    assert np.array_equal(best.scores, bowl(best.parameters))
    assert np.abs(best.parameters - TOP).max() < 0.7


def test_a_surrogate_needs_a_population():
    with pytest.raises(ValueError, match="population optimizer"):
        Recipe.of(optimizer="rsgd", surrogate="svr")


@pytest.mark.parametrize("name", ["svr", "krr"])
def test_cuml_is_used_only_on_a_gpu_and_with_the_arguments_that_it_documents(monkeypatch, name):
    from sklearn import kernel_ridge, svm

    made = []

    def svr(*, kernel, gamma, C, epsilon):  # noqa: N803
        made.append(svm.SVR(kernel=kernel, gamma=gamma, C=C, epsilon=epsilon))
        return made[-1]

    def krr(*, kernel, gamma, alpha):
        made.append(kernel_ridge.KernelRidge(kernel=kernel, gamma=gamma, alpha=alpha))
        return made[-1]

    monkeypatch.setattr("gpureg.surrogates.models.find_spec", lambda _: True)
    for module in ("cuml", "cuml.svm", "cuml.kernel_ridge"):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(SVR=svr, KernelRidge=krr))
    points = np.random.default_rng(0).normal(size=(50, 3))
    SURROGATES[name]().fit_standardised(points, points[:, 0], on_gpu=False)
    assert not made
    predict = SURROGATES[name]().fit_standardised(points, points[:, 0], on_gpu=True)
    np.testing.assert_allclose(predict(points + 0.1), made[0].predict(points + 0.1), atol=1e-8)
