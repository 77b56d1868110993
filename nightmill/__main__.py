from nightmill.cli import main
from nightmill.workers import reaping

if __name__ == "__main__":
    reaping.die_with_starter()
    main()
