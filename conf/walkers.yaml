# @package _global_.data.synthetic
# The synthetic walkers, which stand in while there is no data.path.
count: 156
subjects: 8
seed: 0
