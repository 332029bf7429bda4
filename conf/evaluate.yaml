defaults:
  - base
  - data: default
  - descriptor: default
  - model: multiview
  - protocol: loso
  - runtime: default
  - _self_
  - experiment: null

seed: 0
recentre: false
report: true
