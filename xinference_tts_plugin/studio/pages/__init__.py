"""The tabs, and the groups of controls that they share."""
