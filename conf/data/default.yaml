defaults:
  - /walkers
  - _self_

path: null
pattern: null
labels: null
skip_bad: false
person: null
include: null
exclude: null
torso: {pelvis: null, shoulders: null, left: null, right: null, spine: null, front: null}
max_gap: 0.25
lowpass: null
rate: null
names: null
