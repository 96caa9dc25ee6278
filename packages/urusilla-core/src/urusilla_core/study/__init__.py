"""From a study's settings and tasks to a frozen plan and its receipt."""
