//! SIMD functions in a branch that leaves a loop, as in `if (j == key) { simd_sum(x); break; }`.
//!
//! No path leads from such a branch back to the loop's start, so to LLVM it comes after the loop,
//! where the lanes of all iterations have joined. A jump back that is never taken keeps it inside.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use super::function::position_of;

const SIMD_FUNCTIONS: [&str; 2] = ["@metal.shuffle_", "@metal.reduce_"];

/// A function's blocks are in the order of the source, since nothing has optimised them yet.
struct Block<'a> {
    name: &'a str,
    successors: Vec<usize>,
    /// In ascending order.
    predecessors: Vec<usize>,
    has_simd_call: bool,
    /// The number of the line that ends it.
    last_line: usize,
}

impl Block<'_> {
    /// Its name without the number that makes it unique.
    fn kind(&self) -> &str {
        self.name
            .trim_end_matches(|each: char| each.is_ascii_digit())
    }
}

/// `llvm` with the jumps back.
pub fn keep_in_loops(llvm: &str) -> String {
    let lines: Vec<_> = llvm.lines().collect();
    let users = simd_users(&lines);
    let mut jumps = BTreeMap::<usize, Vec<&str>>::new();
    for (start, line) in lines.iter().enumerate() {
        if line.starts_with("define ") && symbol(line).is_some_and(|name| users.contains(name)) {
            let blocks = blocks(&lines, start + 1, &users);
            for (exit, header) in missing_jumps(&blocks) {
                let headers = jumps.entry(blocks[exit].last_line).or_default();
                headers.push(blocks[header].name);
            }
        }
    }
    let mut out = String::with_capacity(llvm.len());
    for (number, line) in lines.iter().enumerate() {
        for header in jumps.get(&number).into_iter().flatten() {
            let (name, position) = (format!(".exit.{number}.{header}"), position_of(line));
            let _ = write!(
                out,
                "  %{name}.never = call i1 @metal.never(){position}\n  \
                 br i1 %{name}.never, label %{header}, label %{name}{position}\n{name}:\n"
            );
        }
        out.extend([line, "\n"]);
    }
    if !jumps.is_empty() {
        // Were it pure, the optimiser would learn the result of each call from the first.
        out += "declare i1 @metal.never() memory(inaccessiblemem: readwrite) nounwind\n";
    }
    out
}

/// The function that a line defines or calls.
fn symbol(line: &str) -> Option<&str> {
    let rest = &line[line.find('@')?..];
    Some(&rest[..rest.find('(')?])
}

fn callee(line: &str) -> Option<&str> {
    symbol(line).filter(|_| line.starts_with("  ") && line.contains(" call "))
}

fn is_destructor(symbol: &str) -> bool {
    symbol.ends_with("D1Ev") || symbol.ends_with("D2Ev")
}

/// The SIMD functions, and all that call one, however indirectly.
fn simd_users<'a>(lines: &[&'a str]) -> HashSet<&'a str> {
    let (mut callers, mut function) = (HashMap::<_, Vec<_>>::new(), None);
    for line in lines {
        if line.starts_with("define ") {
            function = symbol(line);
        } else if let Some(callee) = callee(line) {
            callers.entry(callee).or_default().extend(function);
        }
    }
    let is_simd = |name: &&str| SIMD_FUNCTIONS.iter().any(|start| name.starts_with(start));
    let seeds = callers.keys().copied().filter(is_simd);
    reachable(seeds, |name| {
        callers.get(name).into_iter().flatten().copied()
    })
}

fn blocks<'a>(lines: &[&'a str], first: usize, users: &HashSet<&str>) -> Vec<Block<'a>> {
    let (mut blocks, mut labels) = (Vec::<Block>::new(), Vec::new());
    let body = (first..).zip(&lines[first..]);
    for (number, line) in body.take_while(|(_, line)| **line != "}" && !line.starts_with("define"))
    {
        if let Some((name, _)) = line.split_once(':').filter(|_| !line.starts_with(' ')) {
            blocks.push(Block {
                name,
                successors: Vec::new(),
                predecessors: Vec::new(),
                has_simd_call: false,
                last_line: number,
            });
        } else if let Some(index) = blocks.len().checked_sub(1).filter(|_| !line.is_empty()) {
            // A destructor that is called here may be of a variable outside the loop.
            let is_simd = |name: &str| users.contains(name) && !is_destructor(name);
            blocks[index].has_simd_call |= callee(line).is_some_and(is_simd);
            // The further lines of a `switch` are no place for an instruction.
            if !line.starts_with("   ") && !line.starts_with("  ]") {
                blocks[index].last_line = number;
            }
            let targets = line.split("label %").skip(1);
            labels.extend(targets.filter_map(|rest| Some((index, rest.split([',', ' ']).next()?))));
        }
    }
    let numbers: HashMap<_, _> = blocks.iter().map(|block| block.name).zip(0..).collect();
    for (index, label) in labels {
        if let Some(&next) = numbers.get(label) {
            blocks[index].successors.push(next);
            blocks[next].predecessors.push(index);
        }
    }
    blocks
}

/// Each block that leaves a loop after a SIMD function, with that loop's first block.
fn missing_jumps(blocks: &[Block<'_>]) -> Vec<(usize, usize)> {
    let mut jumps = Vec::new();
    for (header, block) in blocks.iter().enumerate() {
        let Some(&latch) = block.predecessors.last().filter(|&&last| last >= header) else {
            continue;
        };
        let body = header..end_of_loop(blocks, header, latch);
        // A block that runs destructors is shared by all the ways out of a scope.
        let is_inside = |&index: &usize| body.contains(&index) && blocks[index].kind() != "cleanup";
        let later = |index: usize| blocks[index].successors.iter().copied().filter(is_inside);
        let earlier = |index: usize| blocks[index].predecessors.iter().copied().filter(is_inside);
        let repeating = reachable([header], earlier);
        // One before the latch is of a scope in the loop, and what follows it may be in the loop too.
        let is_passed = |index: &usize| is_inside(index) || (header..latch).contains(index);
        let onwards = |index: usize| blocks[index].successors.iter().copied().filter(is_passed);
        let calls = (reachable([header], onwards).into_iter())
            .filter(|index| blocks[*index].has_simd_call && !repeating.contains(index));
        let exits = (reachable(calls, later).into_iter())
            .filter(|&index| later(index).count() < blocks[index].successors.len().max(1));
        jumps.extend(exits.map(|exit| (exit, header)));
    }
    jumps
}

/// The first block after the loop. Inner loops may follow `latch`, the last that jumps back.
///
/// A loop that only `return` leaves has no block for its end. Then this is a later loop's, and the
/// blocks between cannot be reached from `header`.
fn end_of_loop(blocks: &[Block<'_>], header: usize, latch: usize) -> usize {
    let mut inner = Vec::new();
    for (index, block) in blocks.iter().enumerate().skip(latch + 1) {
        let is_entered_outright = |&first: &usize| blocks[first].successors.len() == 1;
        match block.kind() {
            "for.cond" | "while.cond" | "do.body" => inner.push(index),
            // `while (true)` has no block for its condition.
            "while.body" if block.predecessors.first().is_some_and(is_entered_outright) => {
                inner.push(index);
            }
            "for.end" | "while.end" | "do.end" => {
                let is_only_way = |start: usize| {
                    let is_between = |at: &usize| (header..=index).contains(at) && *at != start;
                    let later =
                        |at: usize| blocks[at].successors.iter().copied().filter(is_between);
                    !reachable([header], later).contains(&index)
                };
                if !std::iter::from_fn(|| inner.pop()).any(is_only_way) {
                    return index;
                }
            }
            "return" => return index,
            _ => {}
        }
    }
    blocks.len()
}

fn reachable<Node: Copy + Eq + std::hash::Hash, Next: Iterator<Item = Node>>(
    starts: impl IntoIterator<Item = Node>,
    next: impl Fn(Node) -> Next,
) -> HashSet<Node> {
    let (mut found, mut pending) = (HashSet::new(), Vec::from_iter(starts));
    while let Some(node) = pending.pop() {
        if found.insert(node) {
            pending.extend(next(node));
        }
    }
    found
}
