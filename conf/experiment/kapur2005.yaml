# @package _global_
# Kapur et al. (2005), Table 2: five classifiers under three protocols.
defaults:
  - override /descriptor: kapur
  - override /model: null
  - override /protocol: null

models:
  logistic: {title: Logistic, name: kapur, classifier: logistic}
  bayes: {title: Naive Bayes, name: kapur, classifier: bayes}
  tree: {title: Decision tree, name: kapur, classifier: tree}
  mlp: {title: Multilayer perceptron, name: kapur, classifier: mlp}
  svm: {title: Support vector machine, name: kapur, classifier: svm}
protocols:
  kfold: {name: kfold, folds: 10}
  within: {name: within, folds: 10}
  loso: {name: loso}
