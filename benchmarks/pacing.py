"""Paces the frames alike for every system that maps in threads of its own."""

import time

# The mapping threads count as idle once they take less than this share of a pause.
PAUSE_S, IDLE_SHARE = 0.02, 0.05


def wait_for_mapping(period_s: float) -> None:
    """Gives the mapping what it would get live from a core of its own, however busy the machine is."""
    end_s = time.process_time() + period_s
    while (start_s := time.process_time()) < end_s:
        time.sleep(PAUSE_S)
        if time.process_time() - start_s < IDLE_SHARE * PAUSE_S:
            return
