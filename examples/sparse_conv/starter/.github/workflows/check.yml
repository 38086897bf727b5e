# Checks each push on the public cases. Set the variable KERNEL_LADDER, in the organisation or the repository,
# to where pip finds kernel-ladder: git+ and its repository's address, or the address of a wheel.
# It runs on the emulator. For times too, use a runner with a GPU, and the extra `cuda` in place of `nvcc`.
name: Check

on: [push, workflow_dispatch]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install "kernel-ladder[nvcc] @ ${KERNEL_LADDER:?set this variable}"
        env:
          KERNEL_LADDER: ${{ vars.KERNEL_LADDER }}
      - run: kernel-ladder grade public.toml . --one
