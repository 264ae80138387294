"""From a task, and whatever images there are, to a bundle."""
