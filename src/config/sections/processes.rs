//! The `[processes]` table.

section! {
    /// Spawned and connected jobs.
    pub struct Processes {
        /// Seconds that `MPI_Comm_connect` waits for an accept, and that a spawn under Hydra or PMIx waits for the new
        /// processes to call `MPI_Init`; 0 is no limit.
        timeout_seconds: f64 = 180.0,
        /// Jobs of one user on one host that have the same scope see each other's published names. Without it, a job
        /// shares them only with the jobs that it has spawned or was spawned by.
        name_scope: Option<String> = None,
        /// The least value of `MPI_UNIVERSE_SIZE`, which tells a program how many processes to have in all. It limits
        /// nothing.
        universe_size: u32 = 0,
    }
}
