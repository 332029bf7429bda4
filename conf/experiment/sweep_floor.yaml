# @package _global_
# The noise floor against the body frame. The files are decoded once.
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      descriptor.floor: 0.003,0.01,0.03,0.1
      descriptor.frame: first,follow
