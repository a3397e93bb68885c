# The time limits are short, so that a node that hangs does not hold up the verdict on the others.
kind: Profile
name: quick
description: Every GPU, NVLink and rail, and one collective at full scale, in ten minutes
spec:
  onNodeFailure: Exclude
  diagnoseOnFailure: true
  maxBelowMedianPercent: 20
  burnInDuration: 2m
  numIterations: 5
  numCycles: 1
  categories:
    # The burn-in takes an inventory before, during and after its load.
    - {domain: compute, variant: burn-in}
    - domain: communication
      variant: nccl-loopback-nvswitch
      options: {timeoutPerJob: 4m}
    - {domain: communication, variant: rails}
    - domain: communication
      variant: nccl-all-reduce
      options: {timeoutPerJob: 10m}
