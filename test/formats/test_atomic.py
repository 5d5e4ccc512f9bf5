import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.atomic import check_output, whole


def test_a_place_that_cannot_be_written_is_refused_at_once(tmp_path):
    (tmp_path / "notes").write_text("kept")
    with pytest.raises(InputError, match="notes is not a folder that you may write to"):
        check_output(tmp_path / "notes" / "deeper" / "model")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a device or a pipe"):
        check_output(tmp_path / "pipe", overwrite=True)


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    with whole(tmp_path / "link", overwrite=True) as draft:
        draft.write_text("new")
    assert ((tmp_path / "link").readlink(), (tmp_path / "real").read_text()) == (Path("real"), "new")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_leaves_nothing(tmp_path, stop):
    command = [sys.executable, "-m", "capsule_pose_ros", "simulate", str(tmp_path / "run"), "--frames", "100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(tmp_path.rglob("*.jpg")):
            time.sleep(0.05)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])
