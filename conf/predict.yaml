defaults:
  - base
  - options/predict
  - runtime: default
  - _self_
