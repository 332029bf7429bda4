name: loso
