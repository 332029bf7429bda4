defaults:
  - base
  - data: default
  - descriptor: default
  - model: multiview
  - runtime: default
  - options/fit
  - _self_
