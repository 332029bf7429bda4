name: knn
metric: logeuclid
k: 1
