"""The whole graph with `view:=true`, seen through a real browser."""

import os
import re

from browser import is_frame_shown, requested_addresses, wall_share


def test_the_page_shows_the_running_graph_and_needs_no_internet(lab, run_folder, browser):
    from std_msgs.msg import Float64, String

    from capsule_pose_ros.ros.node import LATCHED

    def text(name):
        return browser.execute_script(f"return document.getElementById('{name}')?.innerText") or ""

    addresses = lab.listen(String, "view/address", LATCHED)
    graph = lab.command("localize", source=run_folder, loop=True, view=True, view_port=0)
    address = lab.wait(lambda: addresses)[0].data
    assert address.startswith("http://127.0.0.1:")
    # The frame is drawn on only while a page is open.
    assert not lab.node.count_subscribers(f"{lab.namespace}/capsule/image")
    # A browser without a GPU takes whole cores while a page is open, so it waits for the graph.
    lab.wait_for_more(lab.listen(Float64, "mocap/position_error"), 10)
    browser.get(address)

    lab.wait(lambda: text("state") == "Tracking" and is_frame_shown(browser))
    assert float(lab.wait(lambda: re.search(r"([\d.]+) mm", text("error")))[1]) < 1
    # A second of video shows a small part of the stomach.
    assert int(lab.wait(lambda: re.match(r"([1-9]\d*)%", text("coverage")))[1]) < 50
    lab.wait(lambda: wall_share(browser) > 0.05)
    browser.get("about:blank")

    assert all(url.startswith((address, "blob:", "data:", "about:")) for url in requested_addresses(browser))
    assert not [entry for entry in browser.get_log("browser") if "ERR_NAME_NOT_RESOLVED" in entry["message"]]
    published = dict(lab.node.get_publisher_names_and_types_by_node("view_node", lab.namespace))
    assert set(published) <= {f"{lab.namespace}/view/address", "/rosout", "/parameter_events"}
    (view,) = (pid for pid, words in graph.children.items() if "view_node" in words)
    lab.wait(lambda: os.sched_getscheduler(view) != os.SCHED_OTHER)
    assert graph.stop() == 0
