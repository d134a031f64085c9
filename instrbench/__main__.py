from instrbench.cli.main import main

main(prog_name="instrbench")
