import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.tum import read_tum

TUM = "timestamp tx ty tz qx qy qz qw"


def joined(tmp_path, first, second):
    (tmp_path / "a.txt").write_text(f"{first}\n1.0 1 2 3 0 0 0 1\n1.1 1 2 4 0 0 0 1\n{second}\n1.2 1 2 5 0 0 0 1\n")
    return read_tum(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (TUM, TUM),
        (f"# {TUM}", f"# {TUM}"),
        ("", "# t_s x_m y_m z_m qx qy qz qw"),
        ("", "# second pass"),
        ("", "# 1.15 1 2 3e-2 0 0 0 1"),
    ],
)
def test_a_header_that_says_the_same_and_other_comments_are_passed_over(tmp_path, first, second):
    assert joined(tmp_path, first, second).positions_m[:, 2].tolist() == [3, 4, 5]


@pytest.mark.parametrize(
    "second",
    [
        "# t x y z qw qx qy qz",
        "# t x_mm y_mm z_mm qx qy qz qw",
        "# t x y z roll pitch yaw flag",
        "# units: mm",
        "t x y z qw qx qy qz",
    ],
)
def test_a_second_header_that_says_something_else_is_refused(tmp_path, second):
    with pytest.raises(InputError, match="line 4"):
        joined(tmp_path, f"# {TUM}", second)
