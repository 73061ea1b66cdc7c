from smalti.cli.main import main

main()
