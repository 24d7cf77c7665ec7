#!/bin/bash
# A few ranks on each node, each with cores for its threads, as partitioned transfers are meant to be used.
# Make it one rank for each NUMA node or NIC.
#
#   module load partita
#   export PARTITA_CONFIG=/path/to/infiniband.toml
#   sbatch --nodes 4 slurm-threads.sbatch ./program ARGS...
#
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=16
#SBATCH --time=00:10:00
# The login node's memlock limit is often too low for RDMA, so it is not among the limits that the job inherits.
#SBATCH --propagate=STACK

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK RAYON_NUM_THREADS=$SLURM_CPUS_PER_TASK
exec srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit "$@"
