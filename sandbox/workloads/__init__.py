"""Made-up output of the GPU tools. It follows from what the pods ask for, and from faults."""
