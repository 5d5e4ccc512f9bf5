"""A short rig day: the real commands and nodes, on a few seconds of the simulated stomach."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("torch")

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "rig_day.py"
# Training is budgeted in wall time, so a busy machine needs one of the longer tries.
SHORT = "--board-seconds 15 --phantom-seconds 12 --minutes 0.3 1 4 --live-seconds 4 --stretch 3 --live max_age_s:=0"


def test_from_the_board_to_live_poses(tmp_path):
    day = subprocess.run(
        [sys.executable, SCRIPT, tmp_path, *SHORT.split()], capture_output=True, text=True, timeout=900
    )
    assert (tmp_path / "figures.json").exists(), day.stdout + day.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["offset_mm"] <= 0.3 and figures["offset_deg"] <= 0.3
    assert figures["live_median_mm"] <= 1 and figures["mocap_node_median_mm"] <= 1
    # A busy machine adds a delay of its own, so 2 ms is held on a written bag, in formats/test_calibrate.py.
    # A latency that is applied twice, or not at all, shows here as 150 ms.
    assert figures["latency_ms"] <= 30 and figures["stamp_ms"] <= 30
