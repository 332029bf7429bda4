defaults:
  - base
  - data: default
  - descriptor: default
  - model: multiview
  - runtime: default
  - _self_

shards: null
executor: auto
slurm:
  partition: null
  account: null
  timeout_min: 60
  cpus_per_task: 2
  gpus_per_node: 0
  mem_gb: 8
export: null
export_parts: [descriptors, prototypes, distances]
export_metric: logeuclid
overwrite: false
