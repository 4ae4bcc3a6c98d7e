//! Kernels under load, while they are killed and frozen and their database crashes.

use std::process::Child;
use std::time::Duration;

use paraph::{Home, Http};
use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::daemon::serve;
use crate::payers::{Payers, rounds};
use crate::postgres::Postgres;
use crate::world::World;

struct Node {
    world: World,
    process: Child,
    url: String,
}

impl Node {
    fn start(world: World) -> Self {
        let (process, announced) = serve(&world, "--listen 127.0.0.1:0");
        Self { world, process, url: announced["url"].as_str().unwrap().to_owned() }
    }

    fn kill(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }

    fn restart(&mut self) {
        let address = self.url.trim_start_matches("http://");
        self.process = serve(&self.world, &format!("--listen {address}")).0;
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

#[test]
fn three_nodes_lose_no_acknowledged_entry_and_spend_nothing_twice() {
    let (server, mut random) = (Postgres::new(), StdRng::seed_from_u64(9));
    let world = server.world();
    Payers::fund(&world);
    let mut nodes = [(); 3].map(|()| Node::start(world.second_node()));
    let line = |first: usize| {
        let urls = [0, 1, 2].map(|next| nodes[(first + next) % 3].url.as_str());
        Http::remote(&urls.join(","), None).unwrap()
    };
    let payers = Payers::during(&world, (0..6).map(line).collect(), |payers| {
        let mut faults = vec![];
        for _ in 0..rounds(8) {
            if faults.is_empty() {
                faults.extend(["kill", "freeze", "immediate", "fast"]);
                faults.shuffle(&mut random);
            }
            payers.go_on(random.random_range(10..60));
            let node = nodes.choose_mut(&mut random).unwrap();
            match faults.pop().unwrap() {
                "kill" => {
                    node.kill();
                    payers.go_on(20);
                    node.restart();
                }
                "freeze" => {
                    node.signal(Signal::STOP);
                    payers.go_on(20);
                    node.signal(Signal::CONT);
                }
                mode => {
                    server.stop(mode);
                    server.start();
                }
            }
        }
        payers.go_on(20);
    });
    // Each node has come back by itself, to the same log.
    let checkpoint =
        |node: &Node| node.world.run("status --json").ok().json()["checkpoint"].clone();
    assert!(nodes.iter().all(|node| checkpoint(node) == checkpoint(&nodes[0])));
    payers.check(&world);
}

#[test]
fn a_lone_kernel_can_be_killed_at_any_moment() {
    let (world, mut random) = (World::new(), StdRng::seed_from_u64(11));
    Payers::fund(&world);
    let line = |_| Http::local(Home::at(&world.home).unwrap(), None);
    let payers = Payers::during(&world, (0..4).map(line).collect(), |payers| {
        for _ in 0..rounds(10) {
            let (mut kernel, _) = serve(&world, "");
            payers.go_on(1);
            std::thread::sleep(Duration::from_micros(random.random_range(0..10_000)));
            kernel.kill().and_then(|()| kernel.wait()).unwrap();
        }
    });
    payers.check(&world);
}
