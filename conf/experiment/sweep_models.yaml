# @package _global_
# The models on the same logs, which are computed once.
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: prototype,knn,tangent
