//! Divides the process's limits between clients' connections and the work done for them.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

const MIB: usize = 1024 * 1024;
/// The program itself, the log's queue and the list of clusters.
const BASE_MEMORY: usize = 24 * MIB;
/// Listeners, event loops, files, the API server and the admin port.
const BASE_DESCRIPTORS: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub memory_limit: usize,
    pub descriptor_limit: usize,
    pub clients: ClientLimits,
    /// For requests in flight, their bodies, and the fleet's job lists.
    pub memory: usize,
    /// For connections to clusters that are in use, and again as many for idle ones.
    pub sockets: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClientLimits {
    /// Beyond this many connections, idle ones are closed.
    pub count: usize,
    /// This many more are accepted while that happens.
    pub headroom: usize,
    pub memory: usize,
}

impl Plan {
    /// Also raises the limit on open files as far as it may, since the usual soft one is 1024.
    pub fn for_this_process(memory_limit: Option<u64>, max_clients: usize) -> Self {
        let open_files = || getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
        let (_, hard) = open_files();
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        let (soft, _) = open_files();

        let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let container_limit = cgroup_limit(Path::new("/sys/fs/cgroup"), &cgroups);
        let memory_limit = memory_limit.into_iter().chain(container_limit).min();
        Self::new(
            memory_limit.map_or(512 * MIB, |limit| limit as usize),
            soft.min(1 << 30) as usize,
            max_clients,
        )
    }

    /// The admin port lives on what `new` sets aside, so that no client can crowd out a probe.
    pub fn for_the_admin_port() -> Self {
        let clients = ClientLimits {
            count: 24,
            headroom: 8,
            memory: 4 * MIB,
        };
        Self {
            memory_limit: clients.memory,
            descriptor_limit: clients.count + clients.headroom,
            clients,
            memory: 0,
            sockets: 0,
        }
    }

    pub fn new(memory_limit: usize, descriptor_limit: usize, max_clients: usize) -> Self {
        // A quarter is left to the allocator, which gives freed memory back only after a while.
        let memory = (memory_limit - BASE_MEMORY.min(memory_limit / 2)) / 4 * 3;
        let descriptors = descriptor_limit - BASE_DESCRIPTORS.min(descriptor_limit / 2);
        let headroom = (descriptors / 32).min(max_clients / 8 + 4).clamp(1, 128);
        let count = max_clients
            .min((descriptors / 3 * 2).saturating_sub(headroom))
            .max(1);
        Self {
            memory_limit,
            descriptor_limit,
            clients: ClientLimits {
                count,
                headroom,
                memory: memory / 2,
            },
            memory: memory / 2,
            sockets: descriptors.saturating_sub(count + headroom) / 2,
        }
    }
}

/// The lowest memory limit of this process's cgroup and its parents, in either version.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    // Version 1 writes "no limit" as a number near 2^63.
    const UNLIMITED: u64 = 1 << 60;
    let groups =
        membership
            .lines()
            .filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
                ("", group) => Some((root.into(), Path::new(group), "memory.max")),
                ("memory", group) => Some((
                    root.join("memory"),
                    Path::new(group),
                    "memory.limit_in_bytes",
                )),
                _ => None,
            });
    let files = groups.flat_map(|(mount, group, file)| {
        group
            .ancestors()
            .map(move |group| mount.join(group).join(file))
    });
    files
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .filter(|limit| *limit < UNLIMITED)
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_never_exceed_the_limits() {
        for (memory, descriptors, clients) in [
            (512 * MIB, 1 << 20, 16_384),
            (128 * MIB, 1024, 16_384),
            (MIB, 64, 2),
        ] {
            let plan = Plan::new(memory, descriptors, clients);
            assert!(
                plan.clients.count + plan.clients.headroom + 2 * plan.sockets <= descriptors - 32,
                "{plan:?}"
            );
            assert!(
                plan.memory + plan.clients.memory <= memory / 4 * 3 && plan.sockets >= 4,
                "{plan:?}"
            );
        }
    }

    #[test]
    fn the_lowest_limit_of_a_cgroup_and_its_parents_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "1000\n"),
            ("pod/container/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "2000\n"),
            ("memory/free/memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| fs::write(file, limit))
                .unwrap();
        }
        let limits = [
            "0::/pod/container",
            "4:memory:/not/mounted\n1:cpu:/",
            "4:memory:/free",
            "0::/",
        ];
        assert_eq!(
            limits.map(|groups| cgroup_limit(root.path(), groups)),
            [Some(1000), Some(2000), Some(2000), None]
        );
    }
}
