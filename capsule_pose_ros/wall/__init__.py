"""The wall as a surface: its shape and colour, the distance to it, and what a run has seen of it."""
