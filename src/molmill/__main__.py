from molmill.cli.main import main

main()
