name: within
folds: 10
