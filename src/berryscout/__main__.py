from berryscout.cli import main

main()
