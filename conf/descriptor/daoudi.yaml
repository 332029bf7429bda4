# The recipe of Daoudi et al. They do not say how they made the covariances definite; a ridge does it here.
defaults:
  - default
  - _self_

axes: pca
scale: false
step: null
floor: 0.0
ridge: 1.0e-6
