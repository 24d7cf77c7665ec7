//! What real programs rely on beyond the letter of the standard.
