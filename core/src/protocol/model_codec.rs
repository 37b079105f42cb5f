//! The wire form of the public values.

use super::codec::{cbor_enum, cbor_newtype, cbor_struct};
use crate::{
    Acl, Child, Condition, Created, Epoch, Event, EventKind, Identity, Member, MemberChange, Node,
    Outcome, Page, Permissions, Role, ServerId, SessionId, Stat, Status, Version, Zxid,
};

cbor_newtype!(Zxid, Epoch, SessionId, ServerId, Permissions, Version);
cbor_struct!(Identity { scheme, id });
cbor_struct!(Acl { identity, permissions });
cbor_struct!(Stat {
    czxid,
    mzxid,
    pzxid,
    ctime,
    mtime,
    version,
    cversion,
    aversion,
    ephemeral_owner,
    data_length,
    num_children,
});
cbor_struct!(Node { data, stat, is_null });
cbor_struct!(Created { path, place, stat });
cbor_struct!(Child { name, place, node });
cbor_struct!(Page { children, has_more, parent });
cbor_struct!(Event { kind, path, zxid, node });
cbor_struct!(Member {
    id, is_voter, client_address, acknowledged;
    peer_address, supports, change, catch_up_percent
});
cbor_struct!(Status {
    id,
    role,
    is_serving,
    leader,
    epoch,
    zxid,
    digest,
    nodes,
    ephemerals,
    data_bytes,
    sessions,
    connections,
    watches,
    reads,
    writes,
    elections,
    expired_sessions,
    members;
    version,
    supports,
    has_stored_members,
    cluster,
    used_bytes,
    max_data_bytes,
});
cbor_enum!(MemberChange { 0 => GainingVote, 1 => LosingVote, 2 => Leaving });
cbor_enum!(Role { 0 => Looking, 1 => Following, 2 => Leading, 3 => Observing });
cbor_enum!(EventKind {
    0 => Created,
    1 => Changed,
    2 => Deleted,
    3 => ChildrenChanged,
    4 => Resync,
});
cbor_enum!(Condition {
    0 => Exists,
    1 => Absent,
    2 => Version(version),
    3 => CreatedAt(zxid),
    4 => MaxChildren(count),
    5 => Version31(version),
});
cbor_enum!(Outcome {
    0 => Created(created),
    1 => Set(stat),
    2 => Deleted,
    3 => Checked,
    4 => Added(value),
});
