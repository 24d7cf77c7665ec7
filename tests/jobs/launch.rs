//! How jobs start and end, and what becomes of their output.
