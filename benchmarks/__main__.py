from .search.command import main

main()
