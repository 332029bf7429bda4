# Kapur et al. use the lab's coordinates as they are.
defaults:
  - default
  - _self_

frame: lab
scale: false
