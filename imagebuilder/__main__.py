from imagebuilder.cli.main import main

main()
