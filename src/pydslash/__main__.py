from pydslash.cli.main import main

main()
