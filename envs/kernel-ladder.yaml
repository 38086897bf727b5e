# Everything that the pipeline needs, with nvcc and PyCUDA. Only the NVIDIA driver comes from the machine.
name: kernel-ladder
channels:
  - conda-forge
  - nodefaults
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
  - pip:
      - cuda-bindings ~=12.9
      - --editable ..
