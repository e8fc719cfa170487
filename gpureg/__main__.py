"""`python -m gpureg`."""

from gpureg.cli import run

if __name__ == "__main__":
    run()
