# @package _global_
# Prototypes under each metric of the library.
defaults:
  - override /model: prototype

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.metric: euclid,logeuclid,logchol,riemann,wasserstein,logdet,kullback_sym
