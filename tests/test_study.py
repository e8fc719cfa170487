import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import gpureg
from gpureg.study.plan import Setting, read_plan
from gpureg.study.statistics import Summary, summarise
from tests.standin.arrays import EVENTS

ROOT = Path(__file__).parents[1]
PAIR = {"fixed": str(ROOT / "examples/phantom-t1.png"), "moving": str(ROOT / "examples/phantom-t2.png")}
PLAN = {
    "runs": 4,
    "evaluations": 1500,
    "sampling": "random:count=1500",
    "pairs": [PAIR],
    "distortions": [{"draws": 2, "noise": 0.001}],
}
GRID = PLAN | {"grid": {"optimizer": {"population": [20, 30]}, "metric": ["mi", "nmi:bins=16"]}}


def untimed(study):
    return [row | {"seconds": 0} for row in study.rows]


def test_a_study_writes_a_row_a_run_and_a_report(tmp_path):
    gpureg.run_study(GRID | {"title": "<b>mine</b>"}, tmp_path)
    rows = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert len(rows) == 16
    assert {row["optimizer"] for row in rows} == {"session-hs:population=20", "session-hs:population=30"}
    assert all((float(row["error"]) <= 1) == (row["success"] == "True") for row in rows)
    assert np.median([float(row["error"]) for row in rows]) < 0.6
    page = (tmp_path / "report.html").read_text()
    assert "optimizer.population against metric" in page
    assert "&lt;b&gt;mine" in page


def test_an_interrupted_study_resumes_to_the_same_results(tmp_path):
    def interrupt(_step, done):
        if done >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gpureg.run_study(GRID, tmp_path, progress=interrupt)
    seen = []
    resumed = gpureg.run_study(GRID, tmp_path, progress=lambda _step, done: seen.append(done))
    assert seen == [0.5, 0.75, 1]
    assert untimed(resumed) == untimed(gpureg.run_study(GRID))
    with pytest.raises(FileExistsError, match="another study"):
        gpureg.run_study(PLAN, tmp_path)
    assert len(gpureg.run_study(PLAN, tmp_path, overwrite=True).rows) == 4


def test_a_stored_cell_of_format_1_is_resumed(tmp_path):
    gpureg.write(tmp_path / "a.npy", np.eye(16, dtype=np.uint8))
    (tmp_path / "cells").mkdir()
    stored = {
        "format": 1,
        "error": [0.25],
        "score": [1.5],
        "evaluations": [5000],
        "curves": [[9, 0.25]],
        "seconds": [0.1],
    }
    (tmp_path / "cells/2df34b81369bb7060b82a3f6.json").write_text(json.dumps(stored))
    study = gpureg.run_study({"runs": 1}, tmp_path, pairs=[(tmp_path / "a.npy",) * 2])
    assert study.rows[0]["error"] == 0.25


def test_all_runs_share_one_launch_a_generation(standin):
    def launches(runs, evaluations):
        EVENTS.clear()
        gpureg.run_study(PLAN | {"runs": runs, "evaluations": evaluations}, backend="cuda")
        return EVENTS["launch"]

    launches(2, 50)
    assert launches(2, 150) == launches(6, 150) == launches(2, 50) + 2


def test_the_default_search_can_be_compared_too():
    plan = PLAN | {
        "runs": 2,
        "sampling": "auto",
        "distortions": [{"angle": 170, "draws": 2}],
        "grid": {"optimizer": ["auto", "rsgd"]},
    }
    auto, local = summarise(gpureg.run_study(plan))
    assert (auto.successes, local.successes) == (2, 0)


def test_surrogates_can_be_tested_on_their_own():
    (summary,) = summarise(gpureg.run_study(PLAN | {"task": "approximate", "surrogate": "krr", "runs": 1}))
    assert 0 < summary.median < 0.03


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rusn": 3}, "rusn: unknown key"),
        ({"runs": "many"}, "runs must be a whole number"),
        ({"runs": 100_000, "grid": {"evaluations": list(range(1, 200))}}, "at most"),
        ({"distortions": [{}, {"noise": -1}]}, r"distortions\[1\]: noise must be"),
        ({"distortions": {"noise": 0}}, r"headed \[\[distortions\]\]"),
        ({"pairs": [{"fixed": "a.png"}]}, r"pairs\[0\].moving"),
        ({"pairs": []}, "pairs: the study has none"),
        ({"grid": {"optimizer.elites": [1]}}, "grid.optimizer.elites = 1: .* no setting 'elites'"),
        ({"grid": {"metric": "mi"}}, "grid.metric: must be a list"),
        ({"methods": [{"optimizer": "sa"}]}, r"methods\[0\]: unknown optimizer 'sa'; choose from ga"),
        ({"search": {"shift": "far"}}, "search: the shift limit"),
    ],
)
def test_a_mistake_is_named_by_its_key(change, words):
    with pytest.raises(ValueError, match=words):
        gpureg.run_study(PLAN | change)


def test_intervals_and_paired_tests_match_scipy():
    first, second = (
        Summary(Setting(), np.array(errors), 1, None, 0, None)
        for errors in ([0.1] * 9 + [5], [0.2] * 3 + [7] * 7)
    )
    np.testing.assert_allclose(
        first.interval, stats.binomtest(9, 10).proportion_ci(method="wilson"), rtol=1e-6
    )
    assert first.against(second)[0] == pytest.approx(2 / 2**6)


@pytest.mark.parametrize("path", sorted((ROOT / "bench/studies").glob("*.toml")), ids=lambda path: path.stem)
def test_the_published_studies_are_ready_to_run(path):
    assert all(pair.fixed.exists() and pair.moving.exists() for pair in read_plan(path).pairs)


def test_the_command_takes_the_users_own_pairs(run, tmp_path):
    (tmp_path / "study.toml").write_text('runs = 2\nevaluations = 2000\nsampling = "grid"\n')
    (tmp_path / "pairs.csv").write_text("Fixed;Moving\n{fixed};{moving}\n".format(**PAIR))
    status, output, _ = run(
        "study", tmp_path / "study.toml", "--pairs", tmp_path / "pairs.csv", "-o", tmp_path / "out", "--json"
    )
    assert (status, json.loads(output)["methods"][0]["successes"]) == (0, 2)
