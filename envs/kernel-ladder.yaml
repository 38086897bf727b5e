# Everything that the pipeline needs, with nvcc and PyCUDA. Only the NVIDIA driver comes from the machine.
name: kernel-ladder
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pip
  - c-compiler
  - cxx-compiler
  - cuda-version >=12.8
  - cuda-nvcc
  - cuda-bindings >=12.8
  - pycuda >=2025.1.2
  - pyopencl
  - pocl-cpu
  - pip:
      - --editable ..
