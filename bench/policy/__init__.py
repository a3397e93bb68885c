"""A CertificationPolicy over simulated weeks: the real reconciler, with the clock injected."""
