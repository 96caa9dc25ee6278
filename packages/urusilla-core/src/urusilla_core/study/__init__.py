"""From a study folder to a frozen plan and its receipt. Nothing here calls a model."""
