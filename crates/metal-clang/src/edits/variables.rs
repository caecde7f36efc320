//! A thread's own variables, which the optimiser turns into values.

use super::function::{Editor, KEPT, PURE, type_name};
use crate::llvm::{Instruction, Value};

/// How the name of an unset value starts.
pub const UNSET: &str = "%.unset";

/// `%sums.addr` as a part of a function's name.
fn label(variable: &str) -> &str {
    let mut words = variable.split(|each: char| !each.is_ascii_alphanumeric() && each != '_');
    words.find(|word| !word.is_empty()).unwrap_or("variable")
}

impl<'a> Editor<'a> {
    /// Whether a variable starts here with no value. clang is told to set those to zero, and marks
    /// where it does.
    pub fn declares(&self, instruction: &Instruction<'a>) -> bool {
        instruction.name == "%retval" || self.line.contains(", !annotation !")
    }

    /// Gives the variable a value that the optimiser knows nothing of. It would take LLVM's own
    /// `undef` to be whatever suits it, such as the value that the variable has on another path.
    pub fn unset(&mut self, instruction: &Instruction<'a>) -> Option<()> {
        let (ty, variable, length) = match (instruction.opcode, &instruction.operands[..]) {
            ("alloca", []) => (&instruction.ty, &Value::Local(instruction.name), None),
            ("store", [zero, to]) => (&zero.ty, &to.value, None),
            ("call", [to, zero, length, _]) => (&zero.ty, &to.value, Some(&length.value)),
            _ => return None,
        };
        let (ty, &Value::Local(variable)) = (type_name(ty)?, variable) else {
            return None;
        };
        let length = match length {
            Some(Value::Bits(length)) => Some(length),
            Some(_) => return None,
            None => None,
        };
        if instruction.opcode == "alloca" {
            self.keep_line();
        }
        let function = format!("@metal.unset.{}.{ty}", label(variable));
        self.require(format!("declare {ty} {function}() {PURE}"));
        let value = self.value(UNSET, format_args!("call {ty} {function}()"));
        match length {
            Some(length) => self.write(format_args!(
                "call void @llvm.memset.p0.i64(ptr {variable}, i8 {value}, i64 {length}, i1 false)"
            )),
            None => self.write(format_args!("store {ty} {value}, ptr {variable}")),
        }
        Some(())
    }

    /// Once a loop is unrolled, the optimiser drops an access outside an array. So a call is put
    /// before it, whose name has the variable's name and size, the access's size, the constant part
    /// of its offset, and the stride of each index. The indices are its arguments.
    pub fn mark_elements(&mut self, access: &Instruction<'a>) {
        let accesses = match (access.opcode, &access.operands[..]) {
            ("load", [from]) => vec![("read", from, access.ty.bytes())],
            ("store", [value, to]) => vec![("write", to, value.ty.bytes())],
            ("call", [to, from, length, _]) => match length.value {
                Value::Bits(size) => vec![("read", from, size), ("write", to, size)],
                _ => return,
            },
            _ => return,
        };
        for (kind, pointer, size) in accesses {
            let origin = self.origin(&pointer.value);
            let (Some((variable, bytes)), offset) = (origin.variable, origin.offset) else {
                continue;
            };
            let is_inside =
                u64::try_from(offset).is_ok_and(|start| start.saturating_add(size) <= bytes);
            if origin.indices.is_empty() && is_inside {
                continue;
            }
            let mut function = format!(
                "@metal.element.{kind}.{}.{bytes}.{size}.{offset}",
                label(variable)
            );
            let mut arguments = Vec::new();
            for (index, stride) in &origin.indices {
                function += &format!(".{stride}");
                arguments.push(format!("i64 {index}"));
            }
            let types = vec!["i64"; arguments.len()].join(", ");
            self.require(format!("declare void {function}({types}) {KEPT}"));
            self.write(format_args!(
                "call void {function}({})",
                arguments.join(", ")
            ));
        }
    }
}
