"""The prediction log, and the per-group figures that late labels make of it."""
