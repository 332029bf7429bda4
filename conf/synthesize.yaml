defaults:
  - base
  - walkers
  - _self_

folder: ???
