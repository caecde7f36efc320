//! Integer arithmetic that the IR defines and LLVM does not, and would make into any value.

use super::function::{Editor, PURE};
use crate::llvm::{Instruction, Type, Value};

/// The width and operands of an instruction on two integers.
fn operands(instruction: &Instruction<'_>) -> Option<(u32, String, String)> {
    let [left, right] = &instruction.operands[..] else {
        return None;
    };
    let text = |value: &Value<'_>| match *value {
        Value::Local(name) => Some(name.to_owned()),
        Value::Bits(bits) => Some((bits as i64).to_string()),
        _ => None,
    };
    let Type::Integer(bits @ (8 | 16 | 32 | 64)) = left.ty else {
        return None;
    };
    Some((bits, text(&left.value)?, text(&right.value)?))
}

impl Editor<'_> {
    /// The count is taken modulo the width, as a rotation by 0 needs.
    pub fn shift(&mut self, shift: &Instruction<'_>) -> Option<()> {
        let (bits, value, count) = operands(shift)?;
        if count.parse().is_ok_and(|count: u32| count < bits) {
            return None;
        }
        let count = self.value("%.count", format_args!("and i{bits} {count}, {}", bits - 1));
        let Instruction { name, opcode, .. } = shift;
        self.write(format_args!("{name} = {opcode} i{bits} {value}, {count}"));
        Some(())
    }

    /// The optimiser sees a division only if its divisor turns out to be a constant other than 0
    /// and -1. Any other becomes an operation of the IR.
    pub fn division(&mut self, division: &Instruction<'_>) -> Option<()> {
        let (bits, dividend, divisor) = operands(division)?;
        if divisor.parse().is_ok_and(|divisor: i64| divisor > 0) {
            return None;
        }
        let Instruction { name, opcode, .. } = division;
        let ty = format!("i{bits}");
        let operation = format!(
            "@metal.{}.{}{bits}",
            if opcode.ends_with("div") {
                "divide"
            } else {
                "remainder"
            },
            if opcode.starts_with('s') { 'i' } else { 'u' }
        );
        self.require(format!("declare {ty} {operation}({ty}, {ty}) {PURE}"));
        self.require(format!("declare i1 @llvm.is.constant.{ty}({ty})"));
        self.require(format!(
            "define internal {ty} @total.{opcode}.{ty}({ty} %a, {ty} %b) {{
              %is.constant = call i1 @llvm.is.constant.{ty}({ty} %b)
              %next = add {ty} %b, 1
              %is.defined = icmp ugt {ty} %next, 1
              %is.safe = and i1 %is.constant, %is.defined
              %safe = select i1 %is.safe, {ty} %b, {ty} 1
              %plain = {opcode} {ty} %a, %safe
              %total = call {ty} {operation}({ty} %a, {ty} %b)
              %result = select i1 %is.safe, {ty} %plain, {ty} %total
              ret {ty} %result
            }}"
        ));
        self.write(format_args!(
            "{name} = call {ty} @total.{opcode}.{ty}({ty} {dividend}, {ty} {divisor})"
        ));
        Some(())
    }
}
