//! MPI's objects and calls, in the terms of no ABI.
