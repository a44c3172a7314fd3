//! Dependences between iterations.
