"""Values and geometry that every other layer shares. Needs NumPy and SciPy alone."""
