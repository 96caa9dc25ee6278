from urusilla_core.cli import console_script

raise SystemExit(console_script())
