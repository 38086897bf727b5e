# The only defaults. config/README.md explains every key.

# What to run. An empty list means everything.
workloads: []
variants: []
cases: []
kernel_dirs: []
require_gpu: false
emulate: auto

# Data
dataset: mnist
dataset_split: null
csv_layout: rows
label_column: null
pixel_max: null
test_fraction: 0.15
seed: 0
force_download: false
download_timeout: 60
mirrors:
  mnist:
    - https://ossci-datasets.s3.amazonaws.com/mnist/
    - https://storage.googleapis.com/cvdf-datasets/mnist/
    - https://raw.githubusercontent.com/fgnt/mnist/master/
  fashion-mnist:
    - https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/
    - http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/

# Measurement
time_budget_s: 0.5
target_interval: 0.01
pass_budget_s: 6
time_limit_s: 300
cpu_threads: null
guard_bytes: 4096
exclusive: true
tolerated_load: null
cache_dir: results/.cache
tuning_dir: tuning

# Many variants at once
jobs: null
gpus: []
sandbox: null
memory_limit_mb: 8000

# Other cards and toolchains
build_capability: null
opencl_devices: []
openacc_builds: null
fpga_board: null
fpga_binary: null

# Changes to the cases that each workload declares, and to those of the optional `sweeps` and `shapes` targets.
parameters: {}
sweeps: {}
sweep_variants: {}
shapes: {}
shape_variants: {}
