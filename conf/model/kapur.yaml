name: kapur
classifier: svm
