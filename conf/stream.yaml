defaults:
  - base
  - options/stream
  - runtime: default
  - _self_

# A few windows at a time are too little work for a GPU, or for a second thread.
runtime: {device: cpu, threads: 1}
