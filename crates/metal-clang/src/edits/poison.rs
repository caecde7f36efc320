//! Constants that clang folds to `poison`, such as `1 / 0`.
//!
//! The optimiser takes a branch on one, or an access through one, to be unreachable, and removes the
//! code around it.

use std::collections::BTreeSet;

use super::function::{PURE, position_of};

/// `llvm` with an uninitialised value for each scalar that is `poison`.
///
/// Where only a constant may stand it gets a zero, and a pointer becomes null. Whole vectors and
/// structs are left, since clang starts from `poison` to build any.
pub fn replace(llvm: &str) -> String {
    let (mut out, mut declarations) = (String::with_capacity(llvm.len()), BTreeSet::new());
    // A function's values are made at its start, since nothing may come before a `phi`.
    let (mut body, mut count) = (String::new(), 0);
    for line in llvm.lines() {
        let is_instruction = line.starts_with("  ") && !line.contains(" shufflevector ");
        let is_table = line.starts_with('@') && !line.contains(" c\"");
        if line.contains(" poison") && (is_instruction || is_table) {
            body += &replace_in(line, |ty| {
                count += 1;
                let (name, call) = (format!("%.poison.{count}"), format!("@metal.poison.{ty}()"));
                out += &format!("  {name} = call {ty} {call}{}\n", position_of(line));
                declarations.insert(format!("declare {ty} {call} {PURE}\n"));
                name
            });
        } else {
            body += line;
        }
        body.push('\n');
        if line == "entry:" {
            out.extend(body.drain(..));
        }
    }
    out += &body;
    out.extend(declarations);
    out
}

fn replace_in(line: &str, mut undefined: impl FnMut(&str) -> String) -> String {
    let is_phi = line.contains(" = phi ");
    // Deeper in brackets than the instruction's own operands, a value is a part of a constant.
    let operand_depth =
        (!line.starts_with('@')).then_some(usize::from(is_phi || line.contains(" call ")));
    // The last type, if it is a scalar. LLVM writes one for all operands of arithmetic or a `phi`.
    let (mut ty, mut depth) = (None, 0);
    let words = line.split(' ').map(|word| {
        let bare = word.trim_end_matches([',', '>', ']', '}', ')']);
        let bare = bare.rsplit(['<', '[', '{', '(']).next().unwrap_or(bare);
        depth += word.matches(['<', '[', '{', '(']).count();
        let value = match (bare, ty) {
            ("poison", Some("ptr")) => Some("null".to_owned()),
            ("poison", Some(ty)) if Some(depth) == operand_depth => Some(undefined(ty)),
            ("poison", Some(_)) => Some("zeroinitializer".to_owned()),
            _ => None,
        };
        depth = depth.saturating_sub(word.matches(['>', ']', '}', ')']).count());
        let ends_a_pair = is_phi && word.starts_with(']');
        let is_record = ["%struct.", "%union.", "%class.", "%\""]
            .iter()
            .any(|start| bare.starts_with(start));
        if is_record || (word.contains(['>', ']', '}']) && !ends_a_pair) {
            ty = None;
        } else if is_scalar(bare) {
            ty = Some(bare);
        }
        value.map_or(word.to_owned(), |value| word.replace("poison", &value))
    });
    words.collect::<Vec<_>>().join(" ")
}

fn is_scalar(word: &str) -> bool {
    let is_integer = |bits: &str| bits.parse::<u8>().is_ok();
    matches!(word, "half" | "bfloat" | "float" | "ptr")
        || word.strip_prefix('i').is_some_and(is_integer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_scalars_are_replaced() {
        for (line, expected) in [
            (
                "  br i1 poison, label %a, label %b",
                "  br i1 ?i1, label %a, label %b",
            ),
            (
                "  %c = icmp slt i32 %i, poison",
                "  %c = icmp slt i32 %i, ?i32",
            ),
            (
                "  %p = phi i8 [ 1, %a ], [ poison, %b ]",
                "  %p = phi i8 [ 1, %a ], [ ?i8, %b ]",
            ),
            (
                "  call void @f(half poison, i8 signext poison)",
                "  call void @f(half ?half, i8 signext ?i8)",
            ),
            (
                "  %v = load i32, ptr addrspace(3) poison",
                "  %v = load i32, ptr addrspace(3) null",
            ),
            (
                "  %v = insertelement <2 x i32> poison, i32 poison, i32 0",
                "  %v = insertelement <2 x i32> poison, i32 ?i32, i32 0",
            ),
            (
                "  store <2 x i8> <i8 1, i8 poison>, ptr %v",
                "  store <2 x i8> <i8 1, i8 zeroinitializer>, ptr %v",
            ),
            (
                "  call void @f(ptr addrspacecast (ptr addrspace(3) @s to ptr), i8 poison)",
                "  call void @f(ptr addrspacecast (ptr addrspace(3) @s to ptr), i8 ?i8)",
            ),
            (
                "@t = constant [1 x i32] [i32 poison]",
                "@t = constant [1 x i32] [i32 zeroinitializer]",
            ),
        ] {
            assert_eq!(replace_in(line, |ty| format!("?{ty}")), expected);
        }
        for line in [
            "  %s = insertvalue %struct.S poison, i32 1, 0",
            "  call void @f(i32 1, %struct.S poison, { i32, i32 } poison)",
            "  %p = phi <2 x i32> [ %v, %a ], [ poison, %b ]",
            "  %poison = add i32 %poison.addr, 1",
        ] {
            assert_eq!(replace_in(line, |_| unreachable!()), line);
        }
    }
}
