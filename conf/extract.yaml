defaults:
  - base
  - data: default
  - descriptor: default
  - model: multiview
  - runtime: default
  - options/extract
  - _self_
