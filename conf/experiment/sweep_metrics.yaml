# @package _global_
# Prototypes under seven of the library's metrics.
defaults:
  - override /model: prototype

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.metric: euclid,logeuclid,logchol,riemann,wasserstein,logdet,kullback_sym
