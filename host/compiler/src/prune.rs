//! Takes the code out of a loaded module that no decision runs.

use std::collections::HashSet;

use wasm_encoder::{CodeSection, Function, Instruction, RawSection};
use wasmparser::{ElementItems, ExternalKind, FunctionBody, KnownCustom, Name, Operator, Parser, Payload};
use wasmtime::Result;

/// Parts of the names of functions that can be called but never are. If one were, it would trap, which is a denial.
const NEVER_CALLED: &str = include_str!("never_called.txt");

/// What the exports and the function table cannot reach is left as a stub that traps, so that no index changes.
pub(crate) fn prune(module: &[u8]) -> Result<Vec<u8>> {
    let payloads = Parser::new(0).parse_all(module).collect::<Result<Vec<_>, _>>()?;
    let patterns: Vec<_> = NEVER_CALLED.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let (mut bodies, mut pending, mut cut) = (Vec::new(), Vec::new(), HashSet::new());
    for payload in &payloads {
        match payload {
            Payload::CodeSectionEntry(body) => bodies.push(body),
            Payload::ExportSection(exports) => {
                for export in exports.clone() {
                    pending.extend(
                        Some(export?).filter(|export| export.kind == ExternalKind::Func).map(|export| export.index),
                    );
                }
            }
            Payload::ElementSection(elements) => {
                for element in elements.clone() {
                    let ElementItems::Functions(functions) = element?.items else {
                        wasmtime::bail!("the function table is computed")
                    };
                    pending.extend(functions.into_iter().collect::<Result<Vec<_>, _>>()?);
                }
            }
            Payload::CustomSection(section) if let KnownCustom::Name(parts) = section.as_known() => {
                for part in parts {
                    let Name::Function(names) = part? else { continue };
                    for naming in names {
                        let naming = naming?;
                        let is_cut = |pattern: &&str| pattern.split(' ').all(|word| naming.name.contains(word));
                        cut.extend(patterns.iter().any(is_cut).then_some(naming.index));
                    }
                }
            }
            _ => {}
        }
    }
    // The module imports nothing, so a function's index is that of its body.
    let mut reached = HashSet::new();
    while let Some(index) = pending.pop() {
        if let Some(body) = bodies.get(index as usize).filter(|_| !cut.contains(&index) && reached.insert(index)) {
            pending.extend(callees(body)?);
        }
    }
    let (mut pruned, mut code, mut stub) = (wasm_encoder::Module::new(), CodeSection::new(), Function::new([]));
    stub.instruction(&Instruction::Unreachable).instruction(&Instruction::End);
    for (index, body) in (0..).zip(bodies) {
        if reached.contains(&index) {
            code.raw(body.as_bytes())
        } else {
            code.function(&stub)
        };
    }
    for payload in &payloads {
        match (payload, payload.as_section()) {
            (Payload::CodeSectionStart { .. }, _) => pruned.section(&code),
            (Payload::CustomSection(_), _) | (_, None) => continue,
            (_, Some((id, range))) => pruned.section(&RawSection { id, data: module.get(range).unwrap_or_default() }),
        };
    }
    Ok(pruned.finish())
}

fn callees(body: &FunctionBody) -> Result<Vec<u32>> {
    let mut found = Vec::new();
    for operator in body.get_operators_reader()? {
        if let Operator::Call { function_index }
        | Operator::ReturnCall { function_index }
        | Operator::RefFunc { function_index } = operator?
        {
            found.push(function_index);
        }
    }
    Ok(found)
}
