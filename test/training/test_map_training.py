import json
from dataclasses import replace

import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.formats.model import read_card

pytest.importorskip("torch")


def train(run, out, monkeypatch, epochs):
    """A count of epochs ends it, so that the result does not depend on this machine's speed."""
    monkeypatch.setattr("capsule_pose_ros.training.region_fit.MAX_EPOCHS", epochs)
    return main(["train", str(run.folder), "--out", str(out), "--minutes", "1000"])


def test_a_model_from_late_stamps_localizes(recorded, relabelled, tmp_path, monkeypatch, capsys):
    late = relabelled(lambda truth: replace(truth, stamps_ns=truth.stamps_ns - 150_000_000))
    assert train(late, tmp_path / "model", monkeypatch, 80) == 0
    output = capsys.readouterr().out
    assert "time offset" in output
    assert "Thin coverage" in output
    card = read_card(tmp_path / "model")
    assert card.world_frame_id == "sim_phantom"
    assert card.tolerances.position_m <= 0.005

    assert (
        main(["evaluate", str(recorded.folder), "--model", str(tmp_path / "model"), "--out", str(tmp_path / "report")])
        == 0
    )
    summary = json.loads((tmp_path / "report" / "summary.json").read_text())
    assert summary["share_within_5mm_5deg"] > 0.85
    assert summary["median_position_mm"] < 0.2


def test_a_model_that_does_not_localize_says_so(recorded, tmp_path, monkeypatch, capsys):
    assert train(recorded, tmp_path / "model", monkeypatch, 0.1) == 1
    assert "does not localize" in capsys.readouterr().err
    assert read_card(tmp_path / "model").validation["localizes"] is False


def test_millimetres_are_named(relabelled, tmp_path, monkeypatch, capsys):
    run = relabelled(lambda truth: replace(truth, positions_m=1000 * truth.positions_m))
    assert train(run, tmp_path / "model", monkeypatch, 1) == 1
    assert "in metres" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()
