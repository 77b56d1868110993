"""Every change to the state of a job (`jobs`) or of a chunk (`attempts`).

Each update names the state and attempt that it expects, so duplicate, late and lost messages are
harmless. A transaction locks its job before the job's chunks, which orders commits and rules out
deadlocks. Advancing a flow is itself a row in `chunks`, so it has a lease and a cap like any step.
"""
