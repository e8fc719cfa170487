import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_both_widgets_work_in_a_real_viewer(tmp_path):
    command = [
        "xvfb-run",
        "-a",
        "-s",
        "-screen 0 1400x900x24",
        sys.executable,
        "-m",
        "tests.napari_session",
        tmp_path,
    ]
    environment = os.environ | {"NAPARI_CONFIG": str(tmp_path / "settings.yaml")}
    outcome = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[1], env=environment
    )
    assert "both widgets work" in outcome.stdout, outcome.stderr
