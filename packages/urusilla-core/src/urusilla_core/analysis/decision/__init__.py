"""From each task's tokens and successes to intervals and a recommendation."""
