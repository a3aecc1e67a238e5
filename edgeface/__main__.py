"""Entry point for `python -m edgeface`."""

from edgeface.cli.main import main

raise SystemExit(main())
