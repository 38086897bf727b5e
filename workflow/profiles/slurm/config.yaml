# docs/clusters.md explains this profile. Copy it to add your account and partitions.
executor: slurm
jobs: 20
keep-going: true
latency-wait: 60

default-resources:
  runtime: 30 # minutes
  mem_mb: 8000

# A timed job has its node to itself, with all of its cores. The rule asks for a GPU if the variant needs one.
set-resources:
  benchmark: &whole_node
    slurm_extra: "'--exclusive'"
    cpus_per_task: int(-1) # leaves --cpus-per-task out; Snakemake refuses a bare -1
    tasks_per_gpu: 0 # leaves --ntasks-per-gpu out
  detect_node: *whole_node
