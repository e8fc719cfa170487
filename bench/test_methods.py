"""The published methods: what their host loops and their preparation cost."""

import numpy as np
import pytest
import SimpleITK as sitk

import gpureg
from bench.workloads import best_seconds, photograph, population
from gpureg.optimizers.catalogue import OPTIMIZERS
from gpureg.optimizers.driver import maximize
from gpureg.optimizers.protocol import Problem
from gpureg.optimizers.random import Streams

FIXED, MOVING = "examples/phantom-t1.png", "examples/phantom-pd.png"
STUDY = {"pairs": [{"fixed": FIXED, "moving": MOVING}], "runs": 1}


@pytest.mark.benchmark(group="host loop, 100 runs")
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name not in ("cma-es", "powell")])
def test_host_loop(benchmark, name):
    """With scores that cost nothing. `samples` is how many the cpu backend scores in a candidate's time."""
    scores = np.random.default_rng(0).random((100, 100))

    def search():
        problem = Problem(100, np.full(6, 50.0), 1000, Streams(0, np.arange(100)))
        return maximize(
            lambda asked: scores[:, : asked.shape[1]] + asked[..., 0], OPTIMIZERS[name](), problem
        )

    evaluations = benchmark(search).evaluations.sum()
    scorer, matrices = gpureg.Scorer(FIXED, MOVING, backend="cpu"), population((217, 181), 500)
    sample = best_seconds(lambda: scorer.score(matrices)) / 500 / (217 * 181)
    benchmark.extra_info["samples"] = round(benchmark.stats["min"] / evaluations / sample)


@pytest.mark.benchmark(group="80,000 affine evaluations of a slice")
def test_session_harmony_search(benchmark):
    plan = STUDY | {
        "transform": "affine",
        "evaluations": 80_000,
        "distortions": [{"shift": 50, "angle": 28.6, "scale": 0.2}],
    }
    assert (
        benchmark.pedantic(gpureg.run_study, (plan,), {"backend": "cpu"}, rounds=3).rows[0]["evaluations"]
        == 80_000
    )


@pytest.mark.benchmark(group="80,000 affine evaluations of a slice")
def test_a_hundredth_as_many_in_simpleitk(benchmark):
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsExhaustive([0, 0, 0, 0, 12, 16], 0.2)  # 25 x 33 evaluations
    method.SetInitialTransform(sitk.AffineTransform(2), inPlace=False)
    benchmark.pedantic(
        method.Execute, [sitk.ReadImage(path, sitk.sitkFloat32) for path in (FIXED, MOVING)], rounds=3
    )


@pytest.mark.parametrize("radius", [1, 5])
@pytest.mark.parametrize("metric", ["empca-mi", "pca-mi"])
def test_preparation(benchmark, metric, radius):
    benchmark.group = "preparing a slice"
    benchmark(
        gpureg.Scorer, gpureg.read(FIXED), gpureg.read(MOVING), f"{metric}:radius={radius}", backend="cpu"
    )


@pytest.mark.benchmark(group="500 candidates of a slice")
@pytest.mark.parametrize("metric", ["mi", "empca-mi:radius=1", "empca-mi:radius=5"])
def test_prepared(benchmark, metric):
    benchmark(gpureg.Scorer(FIXED, MOVING, metric, backend="cpu").score, population((217, 181), 500))


@pytest.mark.parametrize("surrogate", ["none", "svr"])
@pytest.mark.parametrize("samples", [10_000, 30_000, 60_000, 120_000, 250_000])
def test_when_a_surrogate_saves_time(benchmark, tmp_path, samples, surrogate):
    benchmark.group = "5,000 evaluations by session-hs"
    gpureg.write(path := tmp_path / "a.npy", photograph(512))
    plan = {"runs": 2, "surrogate": surrogate, "sampling": f"random:count={samples}"}
    benchmark.pedantic(gpureg.run_study, (plan,), {"pairs": [(path, path)], "backend": "cpu"}, rounds=2)
