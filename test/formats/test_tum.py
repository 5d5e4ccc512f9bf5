import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.tum import format_tum, read_tum

SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "commas": lambda text: text.replace(" ", ", "),
    "aligned": lambda text: text.replace(" ", " \t  ").replace("\n", " \n  "),
    "semicolons and decimal commas": lambda text: text.replace(" ", ";").replace(".", ",") + ";;;;;;;\n",
    "tabs and decimal commas": lambda text: text.replace(" ", "\t").replace(".", ","),
    "quoted decimal commas": lambda text: '"' + text.replace(".", ",").replace(" ", '","').replace("\n", '"\n"') + '"',
    "titles": lambda text: "Stomach, take 2\n2026 rig\n\n# time tx ty tz qx qy qz qw\n" + text.replace("\n", "\n\n"),
    "reversed and repeated": lambda text: "".join(text.splitlines(True)[::-1]) + text,
    "lost rows": lambda text: text + "5 nan nan nan nan nan nan nan\n6 0 0 0 0 0 0 0\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike_to_the_nanosecond(tmp_path, truth, assert_same, form):
    (tmp_path / "t").write_bytes(SAVED[form](format_tum(truth)).encode())
    assert_same(read_tum(tmp_path / "t"), truth)


def test_a_header_may_reorder_and_add_columns(tmp_path):
    (tmp_path / "t").write_text("Frame,Time,X,Y,Z,Q_W,Q_X,Q_Y,Q_Z\n7,1,1,2,3,0.8,0.6,0,0\n")
    np.testing.assert_allclose(read_tum(tmp_path / "t").quats_xyzw, [[0.6, 0, 0, 0.8]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1 0 0 0 0 0 0 1\n2 0 0 0 0 0", "line 2: 6 values"),
        (b"1 0 0 0 0 0 0 1\n1 5 0 0 0 0 0 1", "line 2: a second, different pose"),
        (b"1 0 0 0 10 20 30 1", "quaternion's length"),
        (b"1 0 0 x 0 0 0 1", "line 1.*'x'"),
        (b"1700000000000000000 0 0 0 0 0 0 1", "not a time in seconds"),
        (b"n/a 0 0 0 0 0 0 1\n2 0 0 0 0 0 0 1", "line 1: `n/a` is not a time"),
        (b"1 0 0 0 0 0 1\n2 0 0 0 0 0 0 1", "line 1: 7 values"),
        (b"Dear colleague", "holds no lines"),
        ("1 0 0 0 0 0 0 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_damage_is_named(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_tum(tmp_path / "t")


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(["1", "0 0 0 0 0 0 1", "nan", "1e999", "-", '"', ",", ";", " ", "\t", "\n", "#", "\0"]))
)
def test_any_text_gives_valid_poses_or_a_message(tmp_path, pieces):
    (tmp_path / "t").write_text("".join(pieces))
    try:
        poses = read_tum(tmp_path / "t")
    except InputError as error:
        assert str(tmp_path) in str(error)
    else:
        assert np.isfinite(poses.positions_m).all() and (np.diff(poses.stamps_ns) > 0).all()
