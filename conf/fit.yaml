defaults:
  - base
  - data: default
  - descriptor: default
  - model: prototype
  - runtime: default
  - _self_

seed: 0
out: null
overwrite: false
