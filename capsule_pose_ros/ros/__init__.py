"""The nodes and the graph that joins them. The only package that needs rclpy."""
