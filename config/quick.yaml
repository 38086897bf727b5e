# Every variant and case at a small size, to see that all works: snakemake --cores all --configfile config/quick.yaml
# Its times say little.

time_budget_s: 0.005

parameters:
  mlp:
    defaults: {samples: 400, epochs: 2}
    wide: {layers: [auto, 160, auto], batch_size: 100}
    celsius: {samples: null, epochs: 200}
  normalize:
    defaults: {count: 78400}
  gemm:
    square: {m: 128, n: 128, k: 128}
    layer: {m: 600, n: 128, k: 784}
    batched: {batch: 4, m: 32, n: 32, k: 64}
    ragged: {batch: 3, m: 37, n: 83, k: 51}
    inner_product: {k: 4096}
  cnn:
    full: {count: 33}
  conv:
    defaults: {channels: 32, filter_count: 32}
  attention:
    gpt2: {batch: 1, heads: 2, queries: 160, keys: 160}
    long: {batch: 1, heads: 2, queries: 256, keys: 256}
    long_causal: {batch: 1, heads: 2, queries: 256, keys: 256}
    ragged: {batch: 1, heads: 3, queries: 77, keys: 131}
    decode: {batch: 1, heads: 2, keys: 1024}
  attention_backward:
    gpt2: {batch: 1, heads: 2, queries: 160, keys: 160}
    ragged: {batch: 1, queries: 45, keys: 131}
  linear:
    decode: {n: 448, k: 512}
    batch: {n: 128, k: 1792}
    prefill: {m: 128, n: 128, k: 256}
    ragged: {n: 101, k: 384}
    mnist: {m: 100}

sweeps:
  mlp:
    batch_size: {samples: 256, batch_size: [1, 16, 256]}
  gemm:
    size: {m: [32, 64], n: [32, 64], k: [32, 64]}
  conv:
    density: {channels: 32, filter_count: 32, filter_density: [0.1, 1.0]}
  attention:
    length: {heads: 2, queries: [64, 256], keys: [64, 256]}
