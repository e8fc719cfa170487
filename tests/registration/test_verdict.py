"""When matches that no single pass is sure of count as reliable."""

from types import SimpleNamespace

import numpy as np
import pytest

import gpureg
from gpureg.alignment.hypotheses import Finalists, Hypotheses
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.pyramids import Pyramids
from gpureg.backends.selection import get_backend
from gpureg.geometry.models import MODELS
from gpureg.imaging.grey import Grey
from tests.scenes import motion

PLACES = np.array([motion((1, 1), shift=0), motion((1, 1), shift=40)])


def verdict(best, rival, information, overlap=1.0):
    """Three passes agree on the z-scores of two places, which have this mutual information."""
    images = Pyramids.of(
        [Grey.of(gpureg.Image.from_array(np.eye(100)))], np.array([0, 1]), get_backend("numpy")
    )
    pairs = PairSet.of(images, only := np.zeros(1, int), only, MODELS["rigid"], np.eye(3))
    hypotheses, ones = Hypotheses(pairs), np.ones((1, 2))
    for name in "abc":
        hypotheses.add(
            name, only, Finalists(PLACES[None], np.array([[best, rival]]), ones, overlap * ones, 0 * ones), 0
        )
    scores = SimpleNamespace(values=np.tile(information, (1, 3)))
    hypotheses.cross_check(only, SimpleNamespace(pairs=pairs, measure=lambda *_, **__: scores), PLACES[:1])
    found = hypotheses.verdicts()
    return SimpleNamespace(reliable=found.reliable[0], matrix=found.matrices[0])


@pytest.mark.parametrize(
    ("best", "rival", "information", "reliable"),
    [
        (10.5, 9, (0.3, 0.2), True),
        (10.5, 9, (0.2, 0.2), False),
        (11.5, 9, (0.1, 0.3), False),
        (9.2, 9, (0.9, 0.1), False),
        (70, 50, (0.9, 0.1), False),
    ],
    ids=["backed", "not backed", "contradicted", "only the cross-check", "a real rival"],
)
def test_mutual_information_tips_a_faint_match_but_never_decides_alone(best, rival, information, reliable):
    found = verdict(best, rival, information)
    assert found.reliable == reliable
    assert np.array_equal(found.matrix, PLACES[0])


def test_a_faint_match_on_a_sliver_needs_more_backing():
    assert verdict(11.5, 9, (0.3, 0.2)).reliable
    assert not verdict(11.5, 9, (0.3, 0.2), overlap=0.3).reliable
