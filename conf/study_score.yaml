defaults:
  - base
  - _self_

key: ???
responses: ???
predictions: null
