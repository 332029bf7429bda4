defaults:
  - base
  - options/compare
  - _self_
