//! Fixed seeds, and scripts for the failures that such services are known for. The simulator's
//! checks run at every step of each, so a script states only what is particular to it.

mod disks;
mod elections;
mod members;
mod outages;
mod recovery;
mod seeds;
mod sessions;

use zabra_core::Status;
use zabra_simulator::{Shape, World};

const FOR_GOOD: u64 = 1000 * zabra_simulator::SECOND;

/// A healthy ensemble under load, and its servers: the leader, the other voters, the observers.
fn healthy<const N: usize>(shape: Shape) -> (World, [usize; N]) {
    assert_eq!(shape.servers(), N);
    let mut world = World::new(shape, false);
    world.await_health();
    let leader = world.leader().expect("a healthy ensemble has a leader");
    let mut servers = std::array::from_fn(|server| server);
    servers.sort_by_key(|server| *server != leader);
    (world, servers)
}

fn trio(seed: u64) -> (World, [usize; 3]) {
    healthy(Shape::plain(seed, 3, 0))
}

fn status(world: &World, server: usize) -> Status {
    world.replica(server).expect("the server is running").status()
}

fn isolate(world: &mut World, server: usize) {
    world.partition(|from, to| from == server || to == server);
}

fn recover(world: &mut World) {
    world.calm();
    world.await_health();
}
