from capsule_pose_ros.cli.main import main


def test_benchmark_times_every_stage(monkeypatch, capsys):
    monkeypatch.setattr("capsule_pose_ros.evaluation.timing.FRAMES", 10)
    assert main(["benchmark"]) == 0
    stages = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("stage:")]
    assert [words[1] for words in stages] == ["build", "recognize", "align"]
    assert all(0 < float(words[-3]) <= float(words[-1]) for words in stages)
