# Snakemake reads this on every run.
scheduler: greedy # the default solver takes longer than many of the jobs
rerun-incomplete: true
nolock: true # the Snakefile takes a lock that a killed run cannot leave behind
logger: kernel-ladder # progress, in place of a paragraph for each job
