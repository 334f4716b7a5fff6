import os
import sys

from bench.environment import level_the_field

level_the_field(os.environ, threads=1)

from bench.command import main  # noqa: E402

sys.exit(main())
