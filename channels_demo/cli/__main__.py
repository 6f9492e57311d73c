from channels_demo.cli import main

main()
