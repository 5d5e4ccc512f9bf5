"""Live sources of frames and of motion capture, and recordings played as if they were live."""
