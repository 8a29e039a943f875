import sys

from gradsleuth.cli import main

sys.exit(main())
