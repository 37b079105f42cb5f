//! One module per subcommand, or per family of subcommands.

pub mod backup;
pub mod bench;
pub mod completions;
pub mod config;
pub mod dev;
pub mod elect;
pub mod id;
pub mod import;
pub mod init;
pub mod inspect;
pub mod lock;
pub mod member;
pub mod naming;
pub mod queue;
pub mod quota;
pub mod server;
pub mod session;
pub mod shell;
pub mod status;
pub mod survey;
pub mod tree;
pub mod upgrade;
