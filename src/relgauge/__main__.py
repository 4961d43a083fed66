from relgauge.cli import main

raise SystemExit(main())
