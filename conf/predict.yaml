defaults:
  - base
  - runtime: default
  - _self_

model:
  path: ???
# The model's file fixes the markers and their cleaning. These say only how to read the new files.
data:
  path: ???
  more: null
  pattern: null
  skip_bad: false
  person: null
  rate: null
  names: null
window: null
hop: null
out: null
overwrite: false
