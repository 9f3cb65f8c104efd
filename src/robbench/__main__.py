from robbench.benchmark.cli.app import main

main()
