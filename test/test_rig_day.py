"""A short rig day: the real commands and nodes, on a few seconds of the simulated stomach."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("torch")

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "rig_day.py"
# Training sees a fixed least number of images however short its budget, so a busy machine gives as good a model.
SHORT = "--board-seconds 15 --phantom-seconds 12 --minutes 0.3 --live-seconds 4 --stretch 3"


def test_from_the_board_to_live_poses(tmp_path):
    day = subprocess.run(
        [sys.executable, SCRIPT, tmp_path, *SHORT.split()], capture_output=True, text=True, timeout=1800
    )
    assert (tmp_path / "figures.json").exists(), day.stdout + day.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["offset_mm"] <= 0.3 and figures["offset_deg"] <= 0.3
    assert figures["mocap_node_median_mm"] <= 1 and figures["live_worst_published_mm"] <= 3
    # Of the frames that were localized: a busy machine skips others.
    assert figures["live_share_tracking"] >= 0.7
    # A busy machine adds a delay of its own, so 2 ms is held on a written bag, in calibration/test_calibrate.py.
    # A latency that is applied twice, or not at all, shows here as 150 ms.
    assert figures["latency_ms"] <= 30 and figures["stamp_ms"] <= 30
