//! The one engine of a process, and joining and leaving the job.
