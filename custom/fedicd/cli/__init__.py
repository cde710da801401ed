"""The `fedicd` command. Each command imports what it needs, so that help and errors are quick."""
