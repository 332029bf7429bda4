defaults:
  - base
  - data: default
  - runtime: default
  - options/view
  - _self_
