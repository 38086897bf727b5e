# Made by: python -m kernel_ladder.config
$schema: https://json-schema.org/draft/2020-12/schema
type: object
additionalProperties: false
properties:
  cache_dir: {description: a folder, minLength: 1, type: string}
  guard_bytes: {description: 'a multiple of 256, from 0 to 16777216', maximum: 16777216, minimum: 0, multipleOf: 256, type: integer}
  cpu_threads:
    description: a whole number from 1 to 4096, or null
    anyOf:
    - {maximum: 4096, minimum: 1, type: integer}
    - {type: 'null'}
  build_capability:
    description: a capability such as 7.5, or null
    anyOf:
    - {type: string}
    - {type: 'null'}
  emulate:
    description: auto, true or false
    anyOf:
    - {type: boolean}
    - {const: auto, type: string}
  opencl_devices:
    description: a list of names
    items: {minLength: 1, type: string}
    type: array
  openacc_builds:
    description: text or null
    anyOf:
    - {type: string}
    - {type: 'null'}
  fpga_board:
    description: text or null
    anyOf:
    - {type: string}
    - {type: 'null'}
  fpga_binary:
    description: text or null
    anyOf:
    - {type: string}
    - {type: 'null'}
  workloads:
    description: a list of names
    items: {minLength: 1, type: string}
    type: array
  variants:
    description: a list of names
    items: {minLength: 1, type: string}
    type: array
  cases:
    description: a list of names
    items: {minLength: 1, type: string}
    type: array
  kernel_dirs:
    description: a list of folders
    items: {minLength: 1, type: string}
    type: array
  require_gpu: {description: true or false, type: boolean}
  dataset: {description: 'a dataset''s name, a folder or a file', minLength: 1, type: string}
  dataset_split:
    description: text or null
    anyOf:
    - {type: string}
    - {type: 'null'}
  csv_layout:
    description: rows or flat
    enum: [rows, flat]
    type: string
  label_column:
    description: a column's name or number
    anyOf:
    - {type: integer}
    - {type: string}
    - {type: 'null'}
  pixel_max:
    description: a number above 0, or null
    anyOf:
    - {exclusiveMinimum: 0, maximum: 1.0e+300, type: number}
    - {type: 'null'}
  test_fraction: {description: a number between 0 and 1, exclusiveMaximum: 1, exclusiveMinimum: 0, type: number}
  seed: {description: 'a whole number, 0 or more', minimum: 0, type: integer}
  force_download: {description: true or false, type: boolean}
  download_timeout: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  mirrors:
    description: a list of URLs, or such a list for each dataset
    anyOf:
    - items: {minLength: 1, type: string}
      type: array
    - additionalProperties:
        anyOf:
        - items: {minLength: 1, type: string}
          type: array
        - {type: string}
      type: object
  time_budget_s: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  target_interval: {description: a number between 0 and 1, exclusiveMaximum: 1, exclusiveMinimum: 0, type: number}
  pass_budget_s: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  time_limit_s: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  exclusive: {description: true or false, type: boolean}
  tolerated_load:
    description: a number of cores, or null
    anyOf:
    - {maximum: 1000000.0, minimum: 0, type: number}
    - {type: 'null'}
  tuning_dir: {description: a folder, minLength: 1, type: string}
  jobs:
    description: a whole number from 1 to 4096, or null
    anyOf:
    - {maximum: 4096, minimum: 1, type: integer}
    - {type: 'null'}
  gpus:
    description: a list of GPUs' numbers, from 0
    items: {minimum: 0, type: integer}
    type: array
  sandbox:
    description: true, false or auto
    anyOf:
    - {type: boolean}
    - {type: 'null'}
  memory_limit_mb: {description: 'a number of megabytes, above 0', exclusiveMinimum: 0, maximum: 1000000000.0, type: number}
  parameters:
    description: 'nested as {workload: {case: {parameter: value}}}'
    additionalProperties:
      additionalProperties:
        anyOf:
        - {additionalProperties: true, type: object}
        - {type: 'null'}
      type: object
    type: object
  sweeps:
    description: 'nested as {workload: {case: {parameter: value}}}'
    additionalProperties:
      additionalProperties:
        anyOf:
        - {additionalProperties: true, type: object}
        - {type: 'null'}
      type: object
    type: object
  sweep_variants:
    description: 'nested as {workload: [variant, …]}'
    additionalProperties:
      items: {minLength: 1, type: string}
      type: array
    type: object
  shapes:
    description: 'nested as {workload: {case: {parameter: value}}}'
    additionalProperties:
      additionalProperties:
        anyOf:
        - {additionalProperties: true, type: object}
        - {type: 'null'}
      type: object
    type: object
  shape_variants:
    description: 'nested as {workload: [variant, …]}'
    additionalProperties:
      items: {minLength: 1, type: string}
      type: array
    type: object
