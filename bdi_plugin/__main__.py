from bdi_plugin.cli.main import main

main()
