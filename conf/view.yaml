defaults:
  - base
  - data: default
  - runtime: default
  - _self_

clip: null
strip: null
up: null
out: null
overwrite: false
