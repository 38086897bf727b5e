# The keys and their types. Each description finishes the sentence "KEY must be …" in an error message.
$schema: https://json-schema.org/draft/2020-12/schema
type: object
additionalProperties: false
properties:
  workloads: &names
    description: a list of names
    type: array
    items: &text {type: string, minLength: 1}
  variants: *names
  cases: *names
  kernel_dirs: {description: a list of folders, type: array, items: *text}
  require_gpu: &switch {description: true or false, type: boolean}

  dataset: {description: "a dataset's name, a folder or a CSV file", <<: *text}
  csv_layout: {description: rows or flat, type: string, enum: [rows, flat]}
  label_column: {description: "a column's name or number", type: ["null", integer, string]}
  test_fraction: &fraction {description: a number between 0 and 1, type: number, exclusiveMinimum: 0, exclusiveMaximum: 1}
  seed: {description: "a whole number, 0 or more", type: integer, minimum: 0}
  force_download: *switch
  download_timeout: &seconds
    description: a number of seconds, above 0 and up to 1,000,000
    type: number
    exclusiveMinimum: 0
    maximum: 1000000
  mirrors:
    description: a list of URLs, or such a list for each dataset
    type: [array, object]
    items: *text
    additionalProperties: {type: [array, string], items: *text}

  time_budget_s: *seconds
  target_interval: *fraction
  pass_budget_s: *seconds
  time_limit_s: *seconds
  cpu_threads: {description: "a whole number from 1 to 4096, or null", type: ["null", integer], minimum: 1, maximum: 4096}
  guard_bytes:
    description: a multiple of 256, from 0 to 16777216
    type: integer
    minimum: 0
    maximum: 16777216
    multipleOf: 256
  exclusive: *switch
  cache_dir: &folder {description: a folder, <<: *text}
  tuning_dir: *folder

  opencl_devices: *names
  openacc_builds: &optional {description: text or null, type: ["null", string]}
  fpga_board: *optional
  fpga_binary: *optional

  # Each workload's `Parameters` class checks the values.
  parameters: &cases
    description: "nested as {workload: {case: {parameter: value}}}"
    type: object
    propertyNames: {pattern: "^[a-z][a-z0-9_]*$"}
    additionalProperties:
      type: object
      additionalProperties: {type: ["null", object]}
  sweeps: *cases
  sweep_variants:
    description: "nested as {workload: [variant, …]}"
    type: object
    additionalProperties: *names
