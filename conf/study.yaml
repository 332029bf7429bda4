defaults:
  - base
  - data: default
  - runtime: default
  - options/study
  - _self_
