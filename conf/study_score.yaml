defaults:
  - base
  - options/study_score
  - _self_
