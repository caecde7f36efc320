//! A child and the processes below it, as Linux's /proc shows them.
//!
//! A compiler's driver leaves the work to other programs. They share the host's process group, so
//! that a terminal's signals reach them, and so cannot be addressed as a group of their own.

use std::{fs, process};

pub(super) struct Process {
    pub id: libc::pid_t,
    pub resident_kib: u64,
}

/// Our child `id` and its descendants, parents first. Empty where /proc does not say.
pub(super) fn process_tree(id: libc::pid_t) -> Vec<Process> {
    let (mut tree, own_id) = (Vec::new(), process::id() as libc::pid_t);
    // A /proc of another namespace of ids would describe other processes.
    if !fs::read_link("/proc/self").is_ok_and(|link| *link.as_os_str() == *own_id.to_string()) {
        return tree;
    }
    let mut unvisited = vec![(id, own_id)];
    while let Some((id, parent)) = unvisited.pop() {
        if let Some(process) = describe(id, parent) {
            tree.push(process);
            unvisited.extend(children(id).into_iter().map(|child| (child, id)));
        }
    }
    tree
}

fn describe(id: libc::pid_t, parent: libc::pid_t) -> Option<Process> {
    // The program's name is in it, and need not be UTF-8.
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let resident_kib = field("VmRSS:")?;
    // It may have ended, and another process may have its id.
    (field("PPid:")? == parent as u64).then_some(Process { id, resident_kib })
}

/// Each thread lists those that it started.
fn children(id: libc::pid_t) -> Vec<libc::pid_t> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter();
    let lists = threads.flatten().flatten();
    let lists = lists.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    // Each id is followed by a space.
    let ids: String = lists.collect();
    ids.split_whitespace().flat_map(str::parse).collect()
}
