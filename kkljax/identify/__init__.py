"""Control fields from perturbation experiments."""
