"""The controller. This folder has the process; docs/architecture.md maps the rest."""
