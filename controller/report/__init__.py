"""What runs add up to: a ledger as a Report, and several Reports as one."""
