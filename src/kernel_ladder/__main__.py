from kernel_ladder.cli import main

main()
