"""The cache of compiled kernels, as processes with a cache folder of their own see it."""

import ast
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import capsule_pose_ros

PACKAGE = Path(capsule_pose_ros.__file__).parent
DECORATORS = {"kernel", "kernel_part"}
INNER = "from capsule_pose_ros.runtime.kernel import kernel\n@kernel\ndef inner(): return {}"
OUTER = "from capsule_pose_ros.runtime.inner import inner, kernel\n@kernel\ndef outer(): return inner()"
CALL = "from capsule_pose_ros.runtime.outer import outer\n{}\nprint(outer(), len(outer.stats.cache_hits))"


@pytest.fixture
def caches(tmp_path):
    return tmp_path / "cache" / "capsule_pose_ros"


@pytest.fixture
def call(tmp_path, caches):
    """Runs a kernel that calls another file's, in the named copy. Gives its result, and whether it was cached."""

    def run(copy, value=1, before=""):
        runtime = tmp_path / copy / "capsule_pose_ros" / "runtime"
        runtime.mkdir(parents=True, exist_ok=True)
        (runtime.parent / "__init__.py").touch()
        shutil.copy(PACKAGE / "runtime" / "kernel.py", runtime)
        (runtime / "inner.py").write_text(INNER.format(value))
        (runtime / "outer.py").write_text(OUTER)
        environment = os.environ | {"XDG_CACHE_HOME": str(caches.parent)}
        command = [sys.executable, "-Bc", CALL.format(before)]
        result = subprocess.run(command, cwd=tmp_path / copy, env=environment, capture_output=True, text=True)
        assert not result.stderr
        return tuple(map(int, result.stdout.split()))

    return run


def leave_idle(folder, days):
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder, (time.time() - days * 86400,) * 2)


def test_copies_share_a_cache_until_a_kernel_changes(call):
    assert call("make") == (1, False)
    assert call("colcon") == (1, True)
    assert call("colcon", value=2) == (2, False)
    assert call("make") == (1, True)


def test_only_caches_that_lay_idle_for_a_month_are_removed(call, caches):
    call("make")
    (own,) = caches.iterdir()
    idle, recent, foreign = caches / "kernels-0-numba-0", caches / "kernels-1-numba-0", caches / "weights"
    for folder, days in (own, 40), (idle, 40), (recent, 20), (foreign, 40):
        leave_idle(folder, days)
    assert call("make") == (1, True)
    assert set(caches.iterdir()) == {own, recent, foreign}
    # Reading a cache counts as using it, so another version leaves it alone.
    call("newer", value=2)
    assert own.exists()


def test_a_running_process_survives_the_loss_of_its_cache(call, caches):
    call("make")
    assert call("make", before=f"import shutil; shutil.rmtree({str(caches)!r})") == (1, False)


def test_a_cache_folder_that_cannot_be_made_gives_way_to_the_sources_own(call, caches):
    caches.parent.touch()
    assert [call("make"), call("make")] == [(1, False), (1, True)]


def test_kernels_read_only_globals_whose_change_renews_the_cache():
    hashed = {path for path in PACKAGE.glob("*/*.py") if "@kernel" in path.read_text()}
    assert hashed == {path for path in PACKAGE.rglob("*.py") if "@kernel" in path.read_text()}
    for path in hashed:
        body = ast.parse(path.read_text()).body
        kernels = [node for node in body if DECORATORS & {*map(ast.unparse, getattr(node, "decorator_list", ()))}]
        lines = (line for function in kernels for line in function.body)
        used = {node.id for line in lines for node in ast.walk(line) if isinstance(node, ast.Name)}
        for node in body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith(PACKAGE.name):
                source = PACKAGE.parent / (node.module.replace(".", "/") + ".py")
                assert source in hashed or not used & {alias.name for alias in node.names}, f"{path} reads {source}"
