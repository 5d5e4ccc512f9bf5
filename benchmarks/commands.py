"""Wall time and peak memory of each command and of the Python API, on small, usual and tenfold inputs.

    python benchmarks/commands.py WORK [NAME ...]

The inputs are made once, in WORK, and take 7 GB. `live.py` times the nodes, and `imperfect.py long` times `train`.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from recordings import write_bag, write_motive, write_video
from runs import simulate_runs

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.formats.tum import format_tum
from capsule_pose_ros.ros.environment import stay_on_this_machine
from capsule_pose_ros.runtime.process import limit_thread_pools
from capsule_pose_ros.simulation.board import HandPath, SimulatedBoard
from capsule_pose_ros.simulation.cameras import CAMERAS
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

FRAMES = (400, 2000, 20_000)
NANEYE, MOCAP_HZ, SEED = CAMERAS["naneye"], 240, 904
API = """
from pathlib import Path
from capsule_pose_ros.evaluation.score import score_run
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.localization.localizer import Localizer
run = read_run(Path("run"))
score_run(Localizer(read_model("phantom"), run.camera), run).summary()
"""
COMMAND = "import sys\nfrom capsule_pose_ros.cli.main import main\nassert main(sys.argv[1:]) == 0"
# A forked child would start with this process's peak memory, so it reads its own from /proc.
PEAK = "import atexit, shutil\natexit.register(shutil.copyfile, '/proc/self/status', 'status')"
RAW = "--calibration run/camera.yaml --rig rig.yaml"
SIZED = {
    "simulate": "simulate out --frames {frames}",
    "predict": "predict run --out out/poses.tum",
    "evaluate": "evaluate run --out out",
    "predict with no model": "predict run --model none --out out/poses.tum --save out/model",
    "evaluate a TUM file": "evaluate run --estimate poses.tum --align --out out",
    "poses of a TUM file": "poses poses.tum",
    "poses of a Motive CSV": "poses take.csv",
    "poses of a bag": "poses raw_bag",
    "import a raw bag": f"import raw_bag out {RAW}",
    "import a JPEG bag": f"import jpeg_bag out {RAW}",
    "import a video and a CSV": f"import video.avi out --motive take.csv {RAW}",
    "calibrate camera": "calibrate camera board_bag --out out/camera.yaml",
    "calibrate rig": "calibrate rig board_bag --calibration run/camera.yaml --out out/rig.yaml",
    "score_run": "",
}
FIXED = [
    "--help",
    "calibrate board --out out/board.svg",
    "export phantom --out out/wall.ply",
    "setup-ros",
    "doctor",
    "record out --seconds 5",
    "demo --seconds 5",
]


def make_inputs(folder: Path, frames: int) -> None:
    (run,) = simulate_runs(folder.parent, [SEED], frames, NANEYE.rate_hz)
    mocap_ns = np.arange(0, run.stamps_ns[-1], 10**9 // MOCAP_HZ)
    poses, board = SimulatedCapsule(seed=SEED).path.trajectory(mocap_ns), SimulatedBoard(NANEYE, HandPath(SEED))
    with whole(folder) as draft:
        draft.mkdir()
        (draft / "run").symlink_to(run.folder.resolve())
        (draft / "rig.yaml").write_text(format_rig(Rig()))
        (draft / "poses.tum").write_text(format_tum(poses))
        write_motive(draft / "take.csv", poses)
        write_video(draft / "video.avi", run.frames(), NANEYE.rate_hz, (run.camera.width, run.camera.height))
        write_bag(draft / "raw_bag", run.frames(), poses)
        write_bag(draft / "jpeg_bag", run.frames(), poses, compressed=True)
        filmed = (Frame(stamp_ns, board.image(stamp_ns * 1e-9)) for stamp_ns in run.stamps_ns.tolist())
        write_bag(draft / "board_bag", filmed, board.path.trajectory(mocap_ns), compressed=True)


def measure(folder: Path, words: str) -> str:
    """Without words, the Python API."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    start_s, program = time.perf_counter(), f"{PEAK}\n{COMMAND if words else API}"
    result = subprocess.run(
        [sys.executable, "-c", program, *shlex.split(words)], cwd=folder, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start_s
    if result.returncode:
        return f"failed: {result.stderr.partition('Traceback')[0].strip()[-200:]}"
    peak_kb = int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])
    return f"{seconds:.{1 if seconds > 1 else 2}f} s, {peak_kb * 1024 / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME", help="only the rows that start so")
    arguments = parser.parse_args()
    limit_thread_pools()
    stay_on_this_machine()
    folders = {frames: arguments.work / str(frames) for frames in FRAMES}
    for frames, folder in folders.items():
        if not folder.exists():
            make_inputs(folder, frames)
    print(f"| | {' | '.join(f'{frames:,} frames' for frames in FRAMES)} |\n|---|{'--:|' * len(FRAMES)}")
    for name, words in SIZED.items():
        if name.startswith(tuple(arguments.names)):
            cells = (measure(folder, words.format(frames=frames)) for frames, folder in folders.items())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for words in FIXED:
        if words.startswith(tuple(arguments.names)):
            print(f"{words}: {measure(folders[FRAMES[0]], words)}", flush=True)


if __name__ == "__main__":
    main()
