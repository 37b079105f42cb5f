//! ZooKeeper's numbers for operations and errors.

use zabra_core::protocol::Code;

use crate::jute::Malformed;

/// An operation, in a packet or a log. Clients can send any number, so it is not an enum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcode(pub i32);

macro_rules! opcodes {
    ($($name:ident = $number:literal $abbreviation:literal,)*) => {
        impl Opcode {
            $(pub(crate) const $name: Self = Self($number);)*

            /// Its name in the answer to `cons`.
            pub(crate) fn abbreviation(self) -> &'static str {
                match self {
                    $(Self::$name => $abbreviation,)*
                    _ => "NA",
                }
            }
        }
    };
}

opcodes! {
    CLOSE_SESSION = -11 "CLOS",
    CREATE_SESSION = -10 "SESS",
    ERROR = -1 "NA",
    CREATE = 1 "CREA",
    DELETE = 2 "DELE",
    EXISTS = 3 "EXIS",
    GET_DATA = 4 "GETD",
    SET_DATA = 5 "SETD",
    GET_ACL = 6 "GETA",
    SET_ACL = 7 "SETA",
    GET_CHILDREN = 8 "GETC",
    SYNC = 9 "SYNC",
    PING = 11 "PING",
    GET_CHILDREN2 = 12 "GETC",
    CHECK = 13 "CHEC",
    MULTI = 14 "MULT",
    CREATE2 = 15 "CREA",
    RECONFIG = 16 "RECO",
    CHECK_WATCHES = 17 "CHKW",
    REMOVE_WATCHES = 18 "REMW",
    CREATE_CONTAINER = 19 "CREA",
    DELETE_CONTAINER = 20 "NA",
    CREATE_TTL = 21 "CREA",
    MULTI_READ = 22 "MLTR",
    AUTH = 100 "AUTH",
    SET_WATCHES = 101 "SETW",
    SASL = 102 "SASL",
    GET_EPHEMERALS = 103 "GETE",
    GET_ALL_CHILDREN_NUMBER = 104 "GETACN",
    SET_WATCHES2 = 105 "SETW",
    ADD_WATCH = 106 "ADDW",
    WHO_AM_I = 107 "WHOAMI",
}

/// The errors that zabra gives ZooKeeper's clients, under ZooKeeper's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Fault {
    /// The server could not do it now.
    SystemError = -1,
    /// A step of a multi after the one that failed.
    RuntimeInconsistency = -2,
    /// The packet's body is not what its operation takes.
    Marshalling = -5,
    /// The operation is unknown.
    Unimplemented = -6,
    /// A path, flag or size is not allowed.
    BadArguments = -8,
    /// No majority of the new members can be reached.
    NewConfigNoQuorum = -13,
    /// Another change of members is under way.
    ReconfigInProgress = -14,
    /// The node or its parent is missing.
    NoNode = -101,
    /// The ACL forbids it.
    NoAuth = -102,
    /// The node is at another version.
    BadVersion = -103,
    /// The parent is ephemeral.
    NoChildrenForEphemerals = -108,
    /// The node is there already.
    NodeExists = -110,
    /// The node has children.
    NotEmpty = -111,
    /// The ACL cannot be stored.
    InvalidAcl = -114,
    /// The login was not accepted.
    AuthFailed = -115,
    /// The server has no majority, and only reads.
    NotReadOnly = -119,
    /// There is no such watch.
    NoWatcher = -121,
    /// The settings, or the ensemble's version, allow no `reconfig`.
    ReconfigDisabled = -123,
    /// The server serves only clients that have logged in.
    LoginRequired = -124,
    /// The write would pass a hard quota.
    QuotaExceeded = -125,
}

impl From<Code> for Fault {
    fn from(code: Code) -> Self {
        match code {
            Code::NoNode | Code::NoParent => Self::NoNode,
            Code::NodeExists => Self::NodeExists,
            Code::NotEmpty => Self::NotEmpty,
            Code::ConditionFailed => Self::BadVersion,
            Code::EphemeralParent => Self::NoChildrenForEphemerals,
            Code::NoMajority => Self::NewConfigNoQuorum,
            Code::ChangeUnderWay => Self::ReconfigInProgress,
            Code::Denied => Self::NoAuth,
            Code::BadAcl | Code::NeedsUpgrade => Self::InvalidAcl,
            Code::BadPath | Code::BadTtl | Code::TooLarge | Code::BadRequest => Self::BadArguments,
            Code::ReadOnly => Self::NotReadOnly,
            Code::QuotaExceeded => Self::QuotaExceeded,
            // A full tree is among these: clients before 3.7 know no `QuotaExceeded`.
            _ => Self::SystemError,
        }
    }
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Marshalling
    }
}
