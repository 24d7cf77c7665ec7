//! The program's code runs on the program's threads, with no lock held.
