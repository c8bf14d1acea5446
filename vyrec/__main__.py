from vyrec.cli import main

main(prog_name="vyrec")
