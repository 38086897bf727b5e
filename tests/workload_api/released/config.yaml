# The only defaults. config/README.md explains every key.

# What to run. An empty list means everything.
workloads: []
variants: []
cases: []
kernel_dirs: []
require_gpu: false

# Data
dataset: mnist
csv_layout: rows
label_column: null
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
cache_dir: results/.cache
tuning_dir: tuning

# Other toolchains
opencl_devices: []
openacc_builds: null
fpga_board: null
fpga_binary: null

# The cases of each workload. `defaults` fills in what a case leaves out.
parameters:
  mlp:
    defaults:
      dataset: null
      samples: null
      layers: [auto, 128, auto]
      loss: cross_entropy
      init: uniform
      pixels: unit
      batch_size: 64
      learning_rate: 0.1
      epochs: 3
    sgd: {batch_size: 1, learning_rate: 0.01}
    minibatch: {}
    wide: {layers: [auto, 512, auto], loss: squared_error, init: kaiming, pixels: signed, batch_size: 600}
    celsius:
      dataset: celsius
      layers: [1, 1]
      loss: squared_error
      init: glorot
      batch_size: 1
      learning_rate: 0.01
      epochs: 2000
  normalize:
    defaults: {dataset: null, dtype: uint8, count: null}
    uint8: {}
    float32: {dtype: float32}
  gemm:
    defaults: {batch: 1}
    square: {m: 4096, n: 4096, k: 4096}
    layer: {m: 60000, n: 128, k: 784}
    batched: {batch: 64, m: 256, n: 256, k: 512}
    ragged: {batch: 3, m: 517, n: 1283, k: 771}
    inner_product: {m: 1, n: 1, k: 1048576}
  cnn:
    defaults: {model: null, input: null, dataset: null, count: null}
    full: {}
    test10: {count: 10}
    test100: {count: 100}
  conv:
    defaults:
      input: null
      filters: null
      pool: 2
      size: null
      filter_size: null
      channels: 512
      filter_count: 512
      input_density: 1.0
      filter_density: 1.0
    dense: {}
    sparse: {input_density: 0.2, filter_density: 0.1111}

# Cases of the optional `sweeps` target. Lists in one case advance together.
sweeps:
  mlp:
    batch_size: {samples: 4096, epochs: 1, learning_rate: 0.01, batch_size: [1, 4, 16, 64, 256, 1024]}
  gemm:
    size:
      m: [64, 128, 256, 512, 1024, 2048]
      n: [64, 128, 256, 512, 1024, 2048]
      k: [64, 128, 256, 512, 1024, 2048]
  conv:
    density: {channels: 256, filter_count: 256, filter_density: [0.005, 0.02, 0.05, 0.1111, 0.3, 1.0]}

# The variants that the sweeps run, unless `variants` names others.
sweep_variants:
  mlp: [cpu_simd, streams]
  gemm: [cpu_simd, naive, register_tiled, tensor_core, torch]
  conv: [shared_memory, tensor_core, sparse_csr, sparse_packed]
