"""From runs to a model folder. The only package that needs torch."""
