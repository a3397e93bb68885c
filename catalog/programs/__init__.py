"""nvcre's own test programs. They run in the workload's image, and the controller imports none."""
