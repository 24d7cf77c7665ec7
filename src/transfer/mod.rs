//! Moves a buffer of any layout to a peer.
