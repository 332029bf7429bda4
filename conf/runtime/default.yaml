device: auto
threads: null
workers: null
memory_gb: 1.0
cache: auto
cache_gb: 20.0
