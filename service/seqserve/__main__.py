from seqserve.cli import main

main()
