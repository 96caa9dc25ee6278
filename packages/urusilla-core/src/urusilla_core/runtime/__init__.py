"""All that runs inside a user's app. Nothing that goes wrong here may reach the app."""
