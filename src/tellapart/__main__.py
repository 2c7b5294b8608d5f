from tellapart.cli.main import main

main()
