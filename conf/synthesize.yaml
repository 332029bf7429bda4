defaults:
  - base
  - options/synthesize
  - _self_
