# @package _global_
# Daoudi et al. (2017): their descriptor, and their three classifiers side by side.
# LERM is their name for the log-Euclidean Riemannian metric.
defaults:
  - override /descriptor: daoudi
  - override /model: null

models:
  prototypes: {title: "Prototypes, LERM", name: prototype, metric: logeuclid}
  nearest: {title: "Nearest neighbour, LERM", name: knn, metric: logeuclid, k: 1}
  frobenius: {title: "Nearest neighbour, Frobenius", name: knn, metric: euclid, k: 1}
