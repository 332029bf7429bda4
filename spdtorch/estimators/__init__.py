"""Scikit-learn estimators on SPD matrices. Users import them from `spdtorch.models`."""
