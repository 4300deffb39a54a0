from devicemark.cli import main

main()
