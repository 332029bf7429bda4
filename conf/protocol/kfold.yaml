name: kfold
folds: 10
