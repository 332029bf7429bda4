defaults:
  - base
  - data: default
  - runtime: default
  - _self_
