from pathlib import Path

import numpy as np
import pytest

import gpureg
from gpureg.metrics.catalogue import METRICS
from gpureg.optimizers.catalogue import OPTIMIZERS
from tests.scenes import error, motion, moved, pair, texture

PERIODIC = np.tile(texture((50, 50)), (4, 4))


def test_initial_picks_among_equal_matches():
    result = gpureg.register(PERIODIC, PERIODIC, initial=motion((1, 1), shift=(53, -48)))
    assert error(result.pixel_matrix, motion((1, 1), shift=(50, -50)), PERIODIC.shape) < 0.1


def test_limits_that_leave_one_match_make_it_reliable():
    limits = gpureg.Limits(shift=15, angle=10)
    result = gpureg.register(PERIODIC, PERIODIC, initial=motion((1, 1), shift=(58, -44)), limits=limits)
    assert result.reliable
    assert error(result.pixel_matrix, motion((1, 1), shift=(50, -50)), PERIODIC.shape) < 0.1


@pytest.mark.parametrize(
    "limits", [{"shift": 4}, {"shift": 9.5}, {"angle": 15}, {"angle": 38}, {"angle": 0, "shift": 0}]
)
def test_limits_hold_even_against_the_truth(limits):
    fixed, moving, _ = pair()  # 40 degrees and 11.4 pixels
    result = gpureg.register(fixed, moving, limits=gpureg.Limits(**limits))
    matrix, centre = result.pixel_matrix, np.array([84.5, 74.5])
    assert np.linalg.norm(result.transform(centre) - centre) <= limits.get("shift", np.inf) + 1e-5
    assert abs(np.degrees(np.arctan2(matrix[1, 0], matrix[0, 0]))) <= limits.get("angle", 180) + 1e-3
    assert not result.reliable


def test_a_limit_of_zero_leaves_the_other_parameters_free():
    fixed, moving, truth = pair(turn=0)
    result = gpureg.register(fixed, moving, "similarity", limits=gpureg.Limits(angle=0, scale=1))
    assert result.reliable
    assert error(result.pixel_matrix, truth, fixed.shape) < 0.05


def test_the_scale_limit_can_widen_the_search():
    fixed, truth = texture((400, 400)), motion((400, 400), 20, 0, 0.3)
    result = gpureg.register(fixed, moved(fixed, truth), "similarity", limits=gpureg.Limits(scale=4))
    assert error(result.pixel_matrix, truth, fixed.shape) < 0.2


def test_initial_may_mirror():
    fixed, moving, truth = pair()
    mirror = np.array([[-1, 0, 169], [0, 1, 0], [0, 0, 1]])
    assert (
        error(
            gpureg.register(fixed, moving[:, ::-1], initial=mirror).pixel_matrix, mirror @ truth, fixed.shape
        )
        < 0.1
    )


@pytest.mark.parametrize(
    "choice", [{"metric": name} for name in METRICS] + [{"optimizer": name} for name in OPTIMIZERS], ids=str
)
def test_every_named_method_solves_an_easy_pair(choice):
    scene, truth = texture((260, 260)), motion((260, 260), 100, (3.4, 2.2))
    box, corner = np.s_[55:205, 55:205], motion((1, 1), shift=55)
    result = gpureg.register(scene[box], moved(scene, truth)[box], **choice)
    assert result.reliable
    assert error(result.pixel_matrix, np.linalg.inv(corner) @ truth @ corner, (150, 150)) < 0.25


def test_a_named_metric_decides_even_when_it_is_wrong():
    image = texture((150, 170))
    result = gpureg.register(image, 1 - image, metric="msd")
    assert error(result.pixel_matrix, np.eye(3), image.shape) > 5
    assert not result.reliable


def test_a_users_own_optimizer_is_used():
    class RandomSearch:
        told = 0

        def start(self, problem):
            self.problem = problem
            return self

        def ask(self):
            return self.problem.anywhere(100) / 4

        def tell(self, scores):
            self.told += scores.size

    (fixed, moving, truth), optimizer = pair(), RandomSearch()
    result = gpureg.register(fixed, moving, optimizer=optimizer)
    assert optimizer.told > 1000
    assert error(result.pixel_matrix, truth, fixed.shape) < 0.5


def test_progress_rises_to_one_and_can_cancel():
    seen = []
    gpureg.register(*pair()[:2], progress=lambda _step, done: seen.append(done))
    assert seen == sorted(seen)
    assert seen[-1] == 1
    with pytest.raises(ZeroDivisionError):
        gpureg.register(*pair()[:2], progress=lambda *_: 1 / 0)


@pytest.mark.parametrize("metric", ["rmi", "rmi:radius=2", "ncc", "gmi"])
@pytest.mark.parametrize("turn", [0, 10])
def test_a_metric_with_a_broad_or_biased_peak_is_right_or_doubted(metric, turn):
    examples = Path(__file__).parents[2] / "examples"
    fixed, other = (
        gpureg.read(examples / f"phantom-{name}.png").array.astype(float) for name in ("t1", "pd")
    )
    truth = motion(fixed.shape, turn, (turn * 1.3, turn * 0.7))
    result = gpureg.register(fixed, moved(other, truth), metric=metric)
    assert not result.reliable or error(result.pixel_matrix, truth, fixed.shape) < 1


def test_a_metric_that_prefers_a_place_two_pixels_off_is_doubted():
    class Offset(gpureg.MutualInformation):
        def score(self, population):
            return super().score(
                population._replace(matrices=population.matrices @ motion((1, 1), shift=(2, 0)))
            )

    fixed, moving, truth = pair()
    result = gpureg.register(fixed, moving, metric=Offset())
    assert error(result.pixel_matrix, truth, fixed.shape) == pytest.approx(2, abs=0.1)
    assert not result.reliable
    assert "2.0 px" in result.reason


class Alternating:
    """A user's own sampling: the left half of the image, then the right half, and so on."""

    drawn = 0

    def draws(self, features, seed):
        columns = np.arange(np.prod(features.grid.shape)) % features.grid.shape[-1]
        while True:
            self.drawn += 1
            yield features.at(np.flatnonzero((columns < columns.mean()) == self.drawn % 2))


def test_a_users_own_sampling_is_drawn_for_every_generation():
    fixed, moving, truth = pair()
    scorer = gpureg.Scorer(fixed, moving, sampling=Alternating())
    left, right, again = (scorer.score([truth]) for _ in range(3))
    assert left == again != right
    result = gpureg.register(fixed, moving, optimizer="pso", sampling=(sampling := Alternating()))
    assert sampling.drawn > sum(len(scores) for step, scores in result.steps if "Refining" in step) > 10
    assert error(result.pixel_matrix, truth, fixed.shape) < 0.5


@pytest.mark.parametrize("optimizer", ["hs", "ghs", "har"])
def test_a_method_that_makes_one_candidate_at_a_time_still_scores_several_a_launch(optimizer):
    class Watched(gpureg.Correlation):
        def score(self, population):
            sizes.append(len(population.matrices))
            return super().score(population)

    sizes, (fixed, _, truth) = [], pair()
    result = gpureg.register(fixed, moved(fixed, truth), metric=Watched(), optimizer=optimizer)
    assert np.percentile(sizes, 25) > 1
    assert error(result.pixel_matrix, truth, fixed.shape) < 0.1
