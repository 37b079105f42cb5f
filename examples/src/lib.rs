//! Runnable programs that use zabra.
