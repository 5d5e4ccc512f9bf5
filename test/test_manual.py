"""The manual's Python examples run, those of 0.1.0 too, its commands exist, and its links lead somewhere."""

import pkgutil
import re
import shlex
from pathlib import Path

import cv2
import pytest

from capsule_pose_ros.cli.main import main, parse
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.ros.parameters import ARGUMENTS
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLES = {
    code: page.name
    for page in [*PAGES, ROOT / "test/data/v1/examples.md"]
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
}
NAMES_IN_THE_TEXT_OF_0_1_0 = [
    "core.estimate.Fix",
    "core.estimate.Reason",
    "formats.model.METHODS",
    "localization.localizer.Localizer.localize",
    "localization.map_solver.MapSolver.solve",
    "simulation.natnet_server.MocapSettings",
    "simulation.natnet_server.NatNetServer",
    "simulation.rig.SimulatedRig",
]


def write_own_files():
    capsule = SimulatedCapsule(seed=900)
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"FFV1"), capsule.rate_hz, (250, 250))
    for frame in capsule.frames(capsule.stamps_ns(4)):
        video.write(frame.image_bgr)
    video.release()
    cv2.imwrite("frame.png", frame.image_bgr)
    Path("camera.yaml").write_text(format_camera(capsule.camera))


@pytest.mark.parametrize("code", EXAMPLES, ids=EXAMPLES.values())
def test_an_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("builtins.input", print)
    if "runs/unseen" in code:
        assert main(["simulate", "runs/unseen", "--frames", "10", "--seed", "900"]) == 0
    if "clip.avi" in code or "frame.png" in code:
        write_own_files()
    names = {}
    exec(code, names)
    if "score" in names:
        assert names["score"].errors.shape == (10, 2) and names["score"].summary()["median_position_mm"] < 1
    if "result" in names:
        assert names["result"].fix
    if "estimate" in names:
        assert names["estimate"].reason.value == "tracked" and names["estimate"].fix


@pytest.mark.parametrize("name", NAMES_IN_THE_TEXT_OF_0_1_0)
def test_a_name_that_0_1_0_showed_is_still_there(name):
    assert pkgutil.resolve_name(f"capsule_pose_ros.{name}")


def test_every_command_has_the_options_and_arguments_that_are_shown():
    text = "".join(page.read_text() for page in PAGES)
    lines = re.findall(r"^capsule-pose (.*)", text, re.M)
    assert len(lines) > 20
    for line in lines:
        parse([word for word in shlex.split(line, comments=True) if not word.startswith("$")])
    assert set(re.findall(r"(\w+):=", " ".join(lines))) <= ARGUMENTS.keys()


def test_a_page_that_the_code_names_exists():
    files = [ROOT / "Makefile", ROOT / "package.xml", *ROOT.glob("config/*"), *ROOT.glob("benchmarks/*.py")]
    text = "".join(path.read_text() for path in [*files, *ROOT.glob("capsule_pose_ros/**/*.py")])
    names = set(re.findall(r"\bdocs/\w+\.md", text))
    assert names and names <= {str(page.relative_to(ROOT)) for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}, name
