import sys

from hexopt.cli import main

sys.exit(main())
