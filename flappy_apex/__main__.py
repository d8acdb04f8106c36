from flappy_apex.cli import main

main()
