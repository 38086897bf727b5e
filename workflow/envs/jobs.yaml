# What jobs run in under --sdm conda. Snakemake itself stays outside, and lends them the kernel_ladder package.
channels:
  - conda-forge
dependencies:
  - python =3.12
  - pip
  - c-compiler
  - cxx-compiler
  - cuda-version =12.9
  - cuda-nvcc
  - pycuda >=2025.1.2
  - pyopencl
  - pocl-cpu
  # The package's own dependencies, as in pyproject.toml.
  - cloudpickle
  - filelock
  - h5py
  - jinja2
  - matplotlib-base
  - ml_dtypes
  - numpy >=2
  - nvidia-ml-py
  - pandas
  - pillow
  - psutil
  - pyarrow
  - pydantic >=2.11
  - pyelftools
  - pygments
  - pyyaml
  - requests
  - rich
  - scipy
  - seaborn-base
  - threadpoolctl
  - tomlkit
  - typer
  - python-xxhash
  - pip:
      - cuda-bindings ~=12.9
