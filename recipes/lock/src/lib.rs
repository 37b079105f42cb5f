//! Fair distributed locks with fencing tokens.
