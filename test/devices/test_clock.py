import numpy as np
import pytest

from capsule_pose_ros.devices.clock import ClockMap

EPOCH_NS = 1_700_000_000 * 10**9


def errors_ms(local_ns, remote_ns, delays_s):
    clock, errors = ClockMap(), []
    for local, remote, delay_s in zip(local_ns.tolist(), remote_ns.tolist(), delays_s, strict=True):
        clock.observe(remote, local + round(delay_s * 1e9))
        errors.append((clock.to_local(remote) - local) / 1e6)
    return np.abs(errors)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("drift", [0, 200e-6, -200e-6])
def test_30_ms_of_jitter_leaves_stamps_within_1_ms(drift, seed):
    elapsed_ns = np.arange(120 * 150) * 10**9 // 120
    delays_s = np.random.default_rng(seed).uniform(0, 0.030, len(elapsed_ns))
    errors = errors_ms(EPOCH_NS + elapsed_ns, 86_400 * 10**9 + (elapsed_ns * (1 + drift)).astype(int), delays_s)
    assert errors[240:].max() < 1


@pytest.mark.parametrize(
    ("remote_step_s", "local_step_s"), [(-5000, 0), (5000, 0), (0, 3), (0, -3), (0, 0.05), (-0.05, 0)]
)
def test_a_restart_or_a_set_clock_is_followed(remote_step_s, local_step_s):
    elapsed_ns = np.arange(3000) * 10**7
    after = np.arange(3000) >= 2000
    local_ns = EPOCH_NS + elapsed_ns + after * round(local_step_s * 1e9)
    errors = errors_ms(local_ns, 6000 * 10**9 + elapsed_ns + after * round(remote_step_s * 1e9), np.full(3000, 1e-4))
    assert errors[:2000].max() < 0.2 and errors[2300:].max() < 0.2


def test_a_stalled_network_is_not_taken_for_a_set_clock():
    elapsed_ns = np.arange(2000) * 10**7
    delays_s = np.where(elapsed_ns > 10**10, np.maximum(13 - elapsed_ns / 1e9, 0), 0)
    assert errors_ms(EPOCH_NS + elapsed_ns, elapsed_ns, delays_s).max() < 0.01
