from counterpoint.cli import main

main(prog_name="counterpoint")
