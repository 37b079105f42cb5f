//! One module per subcommand, or per family of subcommands.

pub mod completions;
pub mod elect;
pub mod lock;
pub mod naming;
pub mod queue;
pub mod shell;
pub mod status;
pub mod tree;
