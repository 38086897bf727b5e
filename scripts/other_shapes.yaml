# Points of the tuned kernels' families that are not among the shipped shapes, against the same peers:
#   snakemake --cores all shapes --configfile scripts/other_shapes.yaml
# Tune nothing on them, or they stop being a test.
cases: [other, other_5x5, one_hidden, two_hidden, three_hidden, batch_of_one]
shapes:
  gemm:
    other:
      m: [768, 3000, 4, 48, 384, 1000, 6144, 30000, 3072, 1111]
      n: [768, 3000, 8192, 11008, 640, 256, 2304, 256, 3072, 2049]
      k: [768, 3000, 2048, 4096, 24576, 40000, 1024, 512, 64, 901]
  mlp:
    one_hidden: {layers: [auto, 1024, auto], batch_size: [32, 1024], init: glorot, epochs: 1}
    two_hidden: {layers: [auto, 300, 100, auto], batch_size: 50, loss: squared_error, init: glorot, epochs: 1}
    three_hidden: {layers: [auto, 1024, 512, 256, auto], batch_size: 256, init: glorot, epochs: 1}
    batch_of_one: {layers: [auto, 200, auto], batch_size: 1, samples: 8192, learning_rate: 0.01, init: glorot, epochs: 1}
  cnn:
    other: {count: [3, 37, 400, 3000]}
  conv:
    other: {channels: [384, 96], filter_count: [256, 160], size: [13, 64], pool: [1, 2]}
    other_5x5: {channels: [128, 48], filter_count: [192, 100], size: [21, 40], pool: [3, 1], filter_size: 5}
