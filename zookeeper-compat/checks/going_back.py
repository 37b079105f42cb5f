"""Exports a zabra tree, starts ZooKeeper on the files, and compares what a client sees."""

import os
from pathlib import Path
from typing import Any

from kazoo.client import KazooClient
from kazoo.security import make_digest_acl
from real_clients import Credentials, kazoo_client, run
from zk_cluster import SUPER_LOGIN, CheckError, Cluster, command_line

SUPERUSER = Credentials({"auth_data": [("digest", SUPER_LOGIN)]})


def fill(client: KazooClient) -> None:
    client.create("/app/null", None, makepath=True)
    client.create("/app/guarded", b"x", acl=[make_digest_acl("ann", "secret", read=True)])
    client.create("/app/é", b"first")
    client.set("/app/é", bytes(range(256)))
    client.set_acls("/app/é", [make_digest_acl("bob", "secret", all=True)])
    client.create("/app/held", ephemeral=True)
    items = [client.create("/app/queue/item-", sequence=True, makepath=True) for _ in range(3)]
    client.delete(items[0])


def tree(client: KazooClient, path: str = "/app") -> dict[str, Any]:
    nodes = {path: (client.get(path), client.get_acls(path)[0])}
    for child in client.get_children(path):
        nodes |= tree(client, f"{path}/{child}")
    return nodes


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("jars", type=Path, help="a folder with a ZooKeeper besides Debian's")
    args = parser.parse_args()
    with Cluster(args.zabra, 1) as source, kazoo_client(source.hosts, SUPERUSER) as client:
        fill(client)
        expected, backup = tree(client), source.root / "backup"
        run(args.zabra, "backup", backup, f"--server={source.hosts}", f"--login={SUPER_LOGIN}")
        last = client.set("/app", b"after the backup").mzxid
        for jars, size in [("", 1), (str(args.jars), 3)]:
            os.environ["ZOOKEEPER_JARS"] = jars
            target = Cluster(None, size)
            for server in target.servers:
                run(args.zabra, "export", backup, "--zk-data-dir", server.home / "data")
            with target, kazoo_client(target.hosts, SUPERUSER) as reader:
                if (found := tree(reader)) != expected:
                    raise CheckError(f"zabra had {expected}\nZooKeeper has {found}")
                item, stat = reader.create("/app/queue/item-", sequence=True, include_data=True)
                if not item.endswith("-0000000003") or stat.czxid <= last:
                    raise CheckError(f"the next item is {item}, at {stat.czxid:#x}")
                version = ".".join(map(str, reader.server_version()))
                print(f"ZooKeeper {version} has the same {len(found)} nodes", flush=True)


if __name__ == "__main__":
    main()
