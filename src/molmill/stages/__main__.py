"""Run one job of a saved plan: `python -m molmill.stages JOB`. This is the command of every rule."""

from molmill.runtime.launch import main

main()
