usage:
  mandatory-flags:
    desc: Install the package first, with `pip install .` in a checkout. No flag is needed beyond `--cores`.
    flags:
  software-stack-deployment:
    conda: true
    singularity: false
    singularity+conda: false
  report: true
