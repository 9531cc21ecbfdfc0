"""From a call's arguments to its results: look-up, plans, copies and locks."""
