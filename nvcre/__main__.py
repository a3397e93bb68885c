from nvcre.cli.main import main

main()
