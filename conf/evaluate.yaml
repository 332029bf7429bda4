defaults:
  - base
  - data: default
  - descriptor: default
  - model: multiview
  - protocol: loso
  - runtime: default
  - options/evaluate
  - _self_
  - experiment: null
