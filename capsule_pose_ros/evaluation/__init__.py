"""From estimates and ground truth to figures and a report."""
