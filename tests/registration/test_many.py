"""Many pairs in lock step."""

import pickle
import tracemalloc

import numpy as np
import pytest

import gpureg
from gpureg.backends.selection import get_backend
from gpureg.registration import many
from tests.scenes import error, motion, moved, other_sensor, pair, texture


def assorted():
    """Pairs of unequal size, dtype and difficulty: one ends on patches, one has holes, one is unrelated."""
    holed = pair((100, 90), -70, (3, 2))[1].copy()
    holed[30:50, 10:40] = np.nan
    scene = texture((330, 310))
    return [
        pair()[:2],
        (scene, (250 * moved(other_sensor(scene), motion(scene.shape, 150, 8)).clip(0, 1)).astype(np.uint8)),
        (texture((100, 90)), holed),
        (texture((80, 80), 1), texture((70, 95), 2)),
        (scene, np.dstack([np.rot90(scene[100:190, 50:150])] * 3)),
    ]


def summary(result):
    return (
        result.transform.matrix.tolist(),
        result.reliable,
        result.reason,
        result.margin,
        result.rivals,
        result.steps,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform": "affine"},
        {"transform": "projective"},
        {
            "transform": "similarity",
            "limits": gpureg.Limits(shift=60, scale=1.3),
            "initial": motion((99, 99), 20),
        },
        {"metric": "mi", "sampling": "fresh:count=2000"},
        {"metric": "ncc", "optimizer": "har", "seed": 3},
    ],
    ids=str,
)
def test_each_pair_gets_the_bits_that_it_would_alone(options):
    volumes = [
        pair((30, 34, 32), (40, -70, 20), (2, 1, -1))[:2],
        pair((28, 28, 36), (5, 0, 9), (0, 1, 1))[:2],
    ]
    pairs = assorted() + volumes * (options in ({}, {"transform": "affine"}))
    together = gpureg.register_many(*zip(*pairs, strict=True), backend="cpu", **options)
    for images, result in zip(pairs, together, strict=True):
        assert summary(result) == summary(gpureg.register(*images, backend="cpu", **options))


@pytest.mark.parametrize("model", ["rigid", "projective"])
def test_every_backend_gives_the_cpus_answers_and_verdicts(backend, model):
    fixed, moving = zip(*assorted()[: 5 if model == "rigid" and backend.name != "numpy" else 1], strict=True)
    found = gpureg.register_many(fixed, moving, model, backend=backend)
    for ours, theirs in zip(found, gpureg.register_many(fixed, moving, model, backend="cpu"), strict=True):
        assert ours.reliable == theirs.reliable
        assert not ours.reliable or error(ours.pixel_matrix, theirs.pixel_matrix, (90, 90)) < 0.01


FIXED, MOVING = pair((64, 72))[0], np.array([pair((64, 72), turn, (2, 1))[1] for turn in (10, 50, 170)])
TRUTHS = [pair((64, 72), turn, (2, 1))[2] for turn in (10, 50, 170)]
FORMS = {
    "one and a list": lambda: (FIXED, list(MOVING)),
    "one and an array": lambda: (FIXED, MOVING),
    "two arrays": lambda: (np.array([FIXED] * 3), MOVING),
    "an array and a list": lambda: (np.array([FIXED] * 3), list(MOVING)),
    "colour": lambda: (np.dstack([FIXED] * 3), np.stack([MOVING] * 3, axis=-1)),
    "generators": lambda: ((FIXED for _ in MOVING), iter(MOVING)),
    "an Image": lambda: (gpureg.Image.from_array(FIXED), tuple(MOVING)),
}


@pytest.mark.parametrize("form", FORMS)
def test_either_side_is_one_image_or_any_sequence(form):
    there, back = (gpureg.register_many(*FORMS[form]()[::step]) for step in (1, -1))
    for result, inverse, truth in zip(there, back, TRUTHS, strict=True):
        assert error(result.transform.matrix, truth, FIXED.shape) < 0.1
        assert error(inverse.transform.inverse.matrix, truth, FIXED.shape) < 0.1


def test_one_volume_is_not_taken_for_a_sequence_of_slices():
    fixed, moving, truth = pair((30, 34, 32), (40, -70, 20), (2, 1, -1))
    for sequence in ([moving], moving[None]):
        (result,) = gpureg.register_many(fixed, sequence)
        assert error(result.transform.matrix, truth, fixed.shape) < 0.1


def test_masks_and_starts_are_shared_or_given_for_each_pair():
    periodic, mask = np.tile(texture((50, 50)), (4, 4)), np.ones((200, 200), bool)
    mask[:20] = False
    starts = [motion((1, 1), shift=(53, -48)), motion((1, 1), shift=(-47, 2))]
    for masks in (mask, [None, mask], np.array([mask, mask])):
        found = gpureg.register_many(periodic, [periodic] * 2, initial=starts, moving_mask=masks)
        assert [result.transform([0, 0]).round().tolist() for result in found] == [[50, -50], [-50, 0]]
    shared = gpureg.register_many(periodic, [periodic] * 2, initial=starts[0].tolist())
    assert [result.transform([0, 0]).round().tolist() for result in shared] == [[50, -50]] * 2


def test_bad_pairs_do_not_stop_the_others(tmp_path):
    bad = {
        "does not exist": tmp_path / "absent.png",
        "constant": np.ones((50, 50)),
        "no pixel left": np.full((50, 50), np.nan),
        "both must be 2D": texture((20, 20, 20)),
        "real numbers": None,
    }
    *failed, last = gpureg.register_many(FIXED, [*bad.values(), MOVING[0]])
    assert error(last.transform.matrix, TRUTHS[0], FIXED.shape) < 0.1
    for words, result in zip(bad, pickle.loads(pickle.dumps(failed)), strict=True):
        assert not result.reliable
        assert words in result.reason
        with pytest.raises(gpureg.GpuregError, match=words):
            result.warp()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"moving": FIXED}, "for one pair, call register"),
        ({"fixed": [FIXED] * 2}, "fixed has 2, moving has 3"),
        ({"fixed": iter([FIXED] * 2)}, "fixed ends after 2"),
        ({"fixed_mask": [None] * 4}, "fixed_mask has 4"),
        ({"fixed": "absent.png"}, "absent.png does not exist"),
        ({"metric": "ssim"}, "unknown metric"),
        ({"initial": np.zeros((3, 3))}, "invertible"),
    ],
)
def test_what_would_fail_every_pair_is_an_error(arguments, words):
    with pytest.raises(gpureg.GpuregError, match=words):
        gpureg.register_many(**{"fixed": FIXED, "moving": list(MOVING)} | arguments)


def test_no_pairs_give_no_results():
    assert gpureg.register_many(FIXED, []) == gpureg.register_many([], []) == []


def test_results_from_files_hold_no_pixels_and_notice_a_changed_file(tmp_path, monkeypatch):
    monkeypatch.setattr(many, "_PAIRS_AT_ONCE", 4)
    fixed, moving, _ = pair((200, 200))
    np.save(path := tmp_path / "moving.npy", moving.astype(float))

    def peak(count):
        tracemalloc.start()
        results = gpureg.register_many(fixed, [path] * count, "translation", limits=gpureg.Limits(shift=2))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most, results

    monkeypatch.setattr(get_backend("auto"), "lanes", 1)
    (few, _), (more, results) = peak(16), peak(64)
    assert more - few < 48 * moving.nbytes / 2
    assert results[-1].warp().shape == fixed.shape
    np.save(path, moving)
    with pytest.raises(OSError, match="has changed"):
        results[0].warp()


def test_progress_counts_the_pairs_and_can_cancel():
    seen = []
    gpureg.register_many(FIXED, MOVING, progress=lambda _step, done: seen.append(done))
    assert seen == [1 / 3, 2 / 3, 1]
    with pytest.raises(ZeroDivisionError):
        gpureg.register_many(FIXED, MOVING, progress=lambda *_: 1 / 0)
