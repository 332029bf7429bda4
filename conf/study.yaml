defaults:
  - base
  - data: default
  - runtime: default
  - _self_

out: null
key: null
per_cell: 1
seconds: 10.0
deadline: null
up: null
seed: null
