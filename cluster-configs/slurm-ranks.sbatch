#!/bin/bash
# One rank on each CPU of whole nodes, unless sbatch is given --ntasks-per-node.
#
#   module load partita
#   export PARTITA_CONFIG=/path/to/infiniband.toml
#   sbatch --nodes 4 slurm-ranks.sbatch ./program ARGS...
#
#SBATCH --exclusive
#SBATCH --time=00:10:00
# The login node's memlock limit is often too low for RDMA, so it is not among the limits that the job inherits.
#SBATCH --propagate=STACK

exec srun --mpi=pmi2 --ntasks-per-node="${SLURM_NTASKS_PER_NODE:-$SLURM_CPUS_ON_NODE}" --kill-on-bad-exit "$@"
