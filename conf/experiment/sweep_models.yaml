# @package _global_
# The first three share their descriptors, which are computed once.
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: prototype,knn,tangent,multiview
