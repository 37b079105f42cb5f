//! What earlier releases wrote, to the wire and to the disk, must stay readable. The samples in
//! this folder never change; a new format adds samples of its own.

mod frames;
mod stored;
mod variants;
