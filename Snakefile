# The workflow is workflow/Snakefile, which is also the one to use as a module.


include: "workflow/Snakefile"


# An included file cannot set the default target.
rule default:
    default_target: True
    input:
        rules.all.input,


# Snakemake takes a word that names no rule for a file. In a module, this would catch the parent's files too.
rule unknown_target:
    input:
        lambda wildcards: workarounds.refuse_target(wildcards.word, {*plan.selection.targets, *MAIN_TARGETS}),
    output:
        "{word,[^/.]+}",
