# Made by: python -m kernel_ladder.spec.settings
$schema: https://json-schema.org/draft/2020-12/schema
type: object
additionalProperties: false
properties:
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
    anyOf:
    - {type: string}
    - {type: 'null'}
    description: text or null
  csv_layout:
    description: rows or flat
    enum: [rows, flat]
    type: string
  label_column:
    anyOf:
    - {type: integer}
    - {type: string}
    - {type: 'null'}
    description: a column's name or number
  pixel_max:
    anyOf:
    - {exclusiveMinimum: 0, type: number}
    - {type: 'null'}
    description: a number above 0, or null
  test_fraction: {description: a number between 0 and 1, exclusiveMaximum: 1, exclusiveMinimum: 0, type: number}
  seed: {description: 'a whole number, 0 or more', minimum: 0, type: integer}
  force_download: {description: true or false, type: boolean}
  download_timeout: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  mirrors:
    anyOf:
    - items: {minLength: 1, type: string}
      type: array
    - additionalProperties:
        anyOf:
        - items: {minLength: 1, type: string}
          type: array
        - {type: string}
      type: object
    description: a list of URLs, or such a list for each dataset
  time_budget_s: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  target_interval: {description: a number between 0 and 1, exclusiveMaximum: 1, exclusiveMinimum: 0, type: number}
  pass_budget_s: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  time_limit_s: {description: 'a number of seconds, above 0 and up to 1,000,000', exclusiveMinimum: 0, maximum: 1000000.0,
    type: number}
  cpu_threads:
    anyOf:
    - {maximum: 4096, minimum: 1, type: integer}
    - {type: 'null'}
    description: a whole number from 1 to 4096, or null
  guard_bytes: {description: 'a multiple of 256, from 0 to 16777216', maximum: 16777216, minimum: 0, multipleOf: 256, type: integer}
  exclusive: {description: true or false, type: boolean}
  tolerated_load:
    anyOf:
    - {maximum: 1000000.0, minimum: 0, type: number}
    - {type: 'null'}
    description: a number of cores, or null
  cache_dir: {description: a folder, minLength: 1, type: string}
  tuning_dir: {description: a folder, minLength: 1, type: string}
  build_capability:
    anyOf:
    - {pattern: ^\d+\.\d$, type: string}
    - {type: 'null'}
    description: a capability such as 7.5, or null
  opencl_devices:
    description: a list of names
    items: {minLength: 1, type: string}
    type: array
  openacc_builds:
    anyOf:
    - {type: string}
    - {type: 'null'}
    description: text or null
  fpga_board:
    anyOf:
    - {type: string}
    - {type: 'null'}
    description: text or null
  fpga_binary:
    anyOf:
    - {type: string}
    - {type: 'null'}
    description: text or null
  parameters:
    additionalProperties:
      additionalProperties:
        anyOf:
        - {additionalProperties: true, type: object}
        - {type: 'null'}
      type: object
    description: 'nested as {workload: {case: {parameter: value}}}'
    type: object
  sweeps:
    additionalProperties:
      additionalProperties:
        anyOf:
        - {additionalProperties: true, type: object}
        - {type: 'null'}
      type: object
    description: 'nested as {workload: {case: {parameter: value}}}'
    type: object
  sweep_variants:
    additionalProperties:
      items: {minLength: 1, type: string}
      type: array
    description: 'nested as {workload: [variant, …]}'
    type: object
  shapes:
    additionalProperties:
      additionalProperties:
        anyOf:
        - {additionalProperties: true, type: object}
        - {type: 'null'}
      type: object
    description: 'nested as {workload: {case: {parameter: value}}}'
    type: object
  shape_variants:
    additionalProperties:
      items: {minLength: 1, type: string}
      type: array
    description: 'nested as {workload: [variant, …]}'
    type: object
