"""The `capsule-pose` command. Each module adds one subcommand, and imports what is heavy only when it runs."""
