from keepaway.cli import main

main()
