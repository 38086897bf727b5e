# The targets that choose part of a run: sweeps, shapes, a workload, a variant, or a variant of a workload.
# Together they narrow one run, with one report, so each asks for the same files.

SHORTCUTS = [name for name in workarounds.spellings(plan.selection.targets) if not rules.has(name)]

for shortcut in dict.fromkeys([*OPTIONAL, *SHORTCUTS]):
    if shortcut not in ("all", "default"):

        rule:
            name:
                shortcut
            input:
                finished_run,
