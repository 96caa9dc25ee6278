from urusilla_core.cli import main

raise SystemExit(main())
