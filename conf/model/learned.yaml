name: learned
rank: 32
learning_rate: 0.2
rounds: 12
batch_size: 64
