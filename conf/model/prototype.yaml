name: prototype
metric: logeuclid
