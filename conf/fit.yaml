defaults:
  - base
  - data: default
  - descriptor: default
  - model: multiview
  - runtime: default
  - _self_

seed: 0
out: null
overwrite: false
