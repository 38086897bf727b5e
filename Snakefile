# kernel-ladder: data → builds and references → one timed job at a time → the report.
# config/README.md has the targets and the config keys.

from kernel_ladder.pipeline import session

plan = session.make_plan(workflow)
settings = plan.config
RECORDS, SWEEP_RECORDS = plan.records, plan.sweep_records


report: "workflow/report/workflow.rst"


include: "workflow/rules/data.smk"
include: "workflow/rules/build.smk"
include: "workflow/rules/benchmark.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/cnn.smk"
include: "workflow/rules/fpga.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        rules.verdict.output,


session.confirm(plan, workflow)


onstart:
    session.begin(plan, workflow)


onerror:
    session.end_in_error()
