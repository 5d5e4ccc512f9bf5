"""From one frame to one estimate."""
