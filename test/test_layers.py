"""Imports point down the layers, and each heavy library stays in its own package."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import capsule_pose_ros

PACKAGE = Path(capsule_pose_ros.__file__).parent
# Top first. A package may import those in later rows, and none of its own row.
LAYERS = [
    {"cli"},
    {"ros"},
    {"training"},
    {"evaluation"},
    {"calibration", "simulation"},
    {"localization"},
    {"mapping", "posenet"},
    {"tracking", "wall"},
    {"map"},
    {"vision"},
    {"learning"},
    {"devices"},
    {"formats"},
    {"runtime"},
    {"core"},
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
HOMES = {"rclpy": {"ros"}, "torch": {"training", "posenet", "learning"}, "matplotlib": {"evaluation"}}


def imports_of(package):
    for path in (PACKAGE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, [*node.module.split("."), alias.name]) for alias in node.names)


def modules_after(code):
    program = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    )


def test_every_package_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(DEPTHS)


@pytest.mark.parametrize("package", sorted(DEPTHS))
def test_imports_point_down(package):
    for path, (top, *rest) in imports_of(package):
        if top == PACKAGE.name and rest[0] in DEPTHS and rest[0] != package:
            assert DEPTHS[rest[0]] > DEPTHS[package], f"{path} imports {rest[0]}"
        assert package in HOMES.get(top, {package}), f"{path} imports {top}"


def test_core_needs_numpy_and_scipy_alone():
    assert {name[0] for _, name in imports_of("core")} - sys.stdlib_module_names <= {PACKAGE.name, "numpy", "scipy"}


def test_help_loads_nothing_heavy():
    code = "from capsule_pose_ros.cli.main import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    assert not modules_after(code) & {"numpy", "cv2", "rclpy", "torch"}


def test_nodes_load_neither_torch_nor_plots():
    pytest.importorskip("tf2_msgs")
    code = "from capsule_pose_ros.ros.nodes import camera_node, mocap_node, pose_node, view_node"
    assert not modules_after(code) & {"torch", "matplotlib"}


def test_predicting_loads_nothing_that_only_scoring_needs():
    code = "from capsule_pose_ros.evaluation.evaluate import predict_recording"
    assert not modules_after(code) & {"scipy.signal", "scipy.stats", "matplotlib"}
