"""What can be audited: a bundle, a checkpoint or a table of predictions."""
