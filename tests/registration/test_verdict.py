"""When matches that no single look is sure of count as reliable."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpureg.registration.verdict import Contest, Matches
from tests.scenes import motion

PLACES = np.array([motion((1, 1), shift=0), motion((1, 1), shift=40)])
SCENE = SimpleNamespace(ndim=2, scale_of=lambda _: 1.0, side=lambda _: 100.0, landmarks=lambda m: m[:, :2, 2])


def verdict(best, rival, information, overlap=1.0):
    """Three looks agree on the evidence for two places, which have this mutual information."""
    contest = Contest(SCENE)
    for look in "abc":
        contest.add(look, Matches(PLACES, np.array([best, rival]), np.full(2, overlap), np.zeros(2)))
    contest.hear(SimpleNamespace(score=lambda finalists: np.resize(information, len(finalists))), PLACES[0])
    return contest.verdict()


@pytest.mark.parametrize(
    ("best", "rival", "information", "reliable"),
    [
        (10.5, 9, (0.3, 0.2), True),
        (10.5, 9, (0.2, 0.2), False),
        (11.5, 9, (0.1, 0.3), False),
        (9.2, 9, (0.9, 0.1), False),
        (70, 50, (0.9, 0.1), False),
    ],
    ids=["backed", "not backed", "contradicted", "only the witness", "a real rival"],
)
def test_mutual_information_tips_a_faint_match_but_never_decides_alone(best, rival, information, reliable):
    found = verdict(best, rival, information)
    assert found.reliable == reliable
    assert np.array_equal(found.matrix, PLACES[0])


def test_a_faint_match_on_a_sliver_needs_more_backing():
    assert verdict(11.5, 9, (0.3, 0.2)).reliable
    assert not verdict(11.5, 9, (0.3, 0.2), overlap=0.3).reliable
