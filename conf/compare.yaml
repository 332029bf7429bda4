defaults:
  - base
  - _self_

folder: ???
out: null
