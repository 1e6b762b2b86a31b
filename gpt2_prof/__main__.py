from gpt2_prof.cli import main

main()
