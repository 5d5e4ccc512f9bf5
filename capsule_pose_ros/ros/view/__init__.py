"""The live view in a browser. Nothing here knows ROS: `view_node` feeds it."""
