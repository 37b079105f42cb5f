//! The values that clients and servers share.

pub mod acl;
pub mod event;
pub mod ids;
pub mod limits;
pub mod node;
pub mod op;
pub mod path;
pub mod quota;
pub mod session_info;
pub mod status;
pub mod version;
