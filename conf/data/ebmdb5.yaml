# The five emotions of Daoudi et al., from the MPI Emotional Body Expressions Database.
defaults:
  - default
  - _self_

path: ???
labels: [anger, fear, joy, neutral, sadness]
