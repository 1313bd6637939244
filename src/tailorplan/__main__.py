"""`python -m tailorplan`."""

from tailorplan.cli import main

if __name__ == "__main__":
    main()
