//! Turns one kernel into a flat list of executable instructions.
//!
//! Device functions are inlined, with their parameters in local memory. Literals and special registers get ordinary
//! register slots, filled when a warp starts, so instructions only ever see slots.

use crate::exec::{Inst, Op, Pred, Reg, Special};
use crate::isa;
use crate::memory::{Heap, LOCAL_WINDOW, PARAM_WINDOW, POISON};
use crate::syntax::{flatten, literal, Decl, Instruction, Module, Operand, Space, Stmt, Ty};
use crate::Result;
use std::collections::{HashMap, HashSet};

/// Unmapped bytes left around each shared array.
const SHARED_GAP: usize = 256;

/// A parsed module whose global and constant variables are allocated.
pub struct Loaded {
    pub module: Module,
    /// Name to (address, size).
    pub globals: HashMap<String, (u64, usize)>,
}

impl Loaded {
    pub fn new(module: Module, heap: &mut Heap) -> Result<Self> {
        let variables = || module.variables.iter().filter(|v| v.space != Space::Shared);
        let mut globals = HashMap::new();
        for v in variables() {
            globals.insert(v.name.clone(), (heap.allocate(v.bytes)?, v.bytes));
        }
        for v in variables() {
            let bytes = heap.bytes(globals[&v.name].0, v.bytes)?;
            bytes.fill(0);
            for (item, slot) in v.init.iter().zip(bytes.chunks_mut(v.ty.bytes())) {
                let value = match item {
                    Operand::Name(name, offset) => globals.get(name).map(|g| g.0.wrapping_add(*offset as u64)),
                    _ => literal(item, v.ty),
                };
                slot.copy_from_slice(&value.unwrap_or(POISON).to_le_bytes()[..slot.len()]);
            }
        }
        Ok(Self { module, globals })
    }
}

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    pub code: Vec<Inst>,
    /// For messages: the text of each instruction.
    pub listing: Vec<String>,
    pub registers: usize,
    pub predicates: usize,
    pub constants: HashMap<u64, Reg>,
    pub specials: Vec<(Reg, Special)>,
    /// (offset, size) of each parameter.
    pub params: Vec<(usize, usize)>,
    /// (offset, size) of each static shared array.
    pub shared: Vec<(usize, usize)>,
    pub local_bytes: usize,
    /// Has fences, acquires or releases, so its blocks may legitimately talk through global memory.
    pub fenced: bool,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
}

/// Dynamic shared memory comes after the static arrays; its address is this constant until they are all known.
const DYNAMIC_SHARED: u64 = 0xd15a_0000_0000_0000;

impl Kernel {
    pub fn static_shared_bytes(&self) -> usize {
        self.shared.iter().map(|v| v.1).sum()
    }

    /// The first address past the static shared arrays, aligned to `align` and no more.
    pub fn next_shared(&self, align: usize) -> usize {
        let end = self.shared.last().map_or(0, |v| v.0 + v.1);
        (end + SHARED_GAP).next_multiple_of(2 * align) + align
    }

    pub fn dynamic_shared_start(&self) -> usize {
        self.next_shared(1024)
    }
}

#[derive(Clone)]
enum Symbol {
    Reg(Reg),
    Pred(Pred),
    Address(u64),
    Label(usize),
    Targets(Vec<Operand>),
}

#[derive(Default)]
struct Scope {
    names: HashMap<String, Symbol>,
    /// Prefixes declared as `name<N>`, and whether they are predicates.
    numbered: HashMap<String, bool>,
}

pub struct Compiler<'m> {
    loaded: &'m Loaded,
    pub kernel: Kernel,
    scopes: Vec<Scope>,
    /// Label number to instruction index.
    labels: Vec<usize>,
    shared: HashMap<String, u64>,
    specials: HashMap<String, Reg>,
    dynamic_shared: HashSet<u64>,
    local_top: usize,
    /// The functions being inlined, each with the label its `ret` jumps to.
    calls: Vec<(String, usize)>,
}

pub fn compile(loaded: &Loaded, name: &str) -> Result<Kernel> {
    let function = &loaded.module.functions[name];
    let kernel = Kernel {
        name: name.to_string(),
        registers: Reg::SINK.0 as usize + 1,
        predicates: Pred::SINK.index as usize + 1,
        max_threads: function.max_threads,
        required_block: function.required_block,
        ..Kernel::default()
    };
    let mut c = Compiler {
        loaded,
        kernel,
        scopes: vec![Scope::default()],
        labels: Vec::new(),
        shared: HashMap::new(),
        specials: HashMap::new(),
        dynamic_shared: HashSet::new(),
        local_top: 0,
        calls: Vec::new(),
    };
    for p in &function.params {
        let offset = c.kernel.params.last().map_or(0, |p| p.0 + p.1).next_multiple_of(p.align);
        c.kernel.params.push((offset, p.bytes));
        c.define(&p.name, Symbol::Address(PARAM_WINDOW + offset as u64));
    }
    let Some(body) = function.body else { fail!(InvalidPtx, "declared but not defined") };
    c.block(&loaded.module.body(body)?)?;
    c.emit(Pred::TRUE, Op::Exit, "end of kernel".into());

    let Compiler { mut kernel, labels, dynamic_shared, .. } = c;
    for inst in &mut kernel.code {
        match &mut inst.op {
            Op::Branch(target) => *target = labels[*target],
            Op::Switch(_, targets) => targets.iter_mut().for_each(|target| *target = labels[*target]),
            _ => {}
        }
    }
    for placeholder in dynamic_shared {
        let address = placeholder.wrapping_sub(DYNAMIC_SHARED).wrapping_add(kernel.dynamic_shared_start() as u64);
        let reg = kernel.constants.remove(&placeholder).expect("registered with the placeholder");
        kernel.specials.push((reg, Box::new(move |_| address)));
    }
    Ok(kernel)
}

impl Compiler<'_> {
    fn define(&mut self, name: &str, symbol: Symbol) {
        self.scopes.last_mut().expect("inside a scope").names.insert(name.to_string(), symbol);
    }

    fn emit(&mut self, guard: Pred, op: Op, text: String) {
        self.kernel.code.push(Inst { guard, op, is_fma: text.contains("fma.") });
        self.kernel.listing.push(text);
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(usize::MAX);
        self.labels.len() - 1
    }

    fn new_reg(&mut self) -> Reg {
        self.kernel.registers += 1;
        Reg(self.kernel.registers as u32 - 1)
    }

    fn new_variable(&mut self, predicate: bool) -> Symbol {
        if !predicate {
            return Symbol::Reg(self.new_reg());
        }
        self.kernel.predicates += 1;
        Symbol::Pred(Pred { index: self.kernel.predicates as u32 - 1, invert: 0 })
    }

    fn block(&mut self, body: &[Stmt]) -> Result {
        let local_top = self.local_top;
        self.scopes.push(Scope::default());
        for stmt in body {
            match stmt {
                Stmt::Label(name) => {
                    let label = self.new_label();
                    self.define(name, Symbol::Label(label));
                }
                Stmt::Targets(name, targets) => self.define(name, Symbol::Targets(targets.clone())),
                _ => {}
            }
        }
        for stmt in body {
            match stmt {
                Stmt::Decl(decl) => self.declare(decl)?,
                Stmt::Label(name) => {
                    let label = self.label(&Operand::Name(name.to_string(), 0))?;
                    self.labels[label] = self.kernel.code.len();
                }
                Stmt::Targets(..) => {}
                Stmt::Block(inner) => self.block(inner)?,
                Stmt::Instruction(instruction) => {
                    let text = self.describe(instruction);
                    self.instruction(instruction, &text).map_err(|fault| fault.within(text))?;
                }
            }
        }
        self.scopes.pop();
        self.local_top = local_top;
        Ok(())
    }

    fn describe(&self, instruction: &Instruction) -> String {
        let text = instruction.text.split_whitespace().collect::<Vec<_>>().join(" ");
        match instruction.origin.and_then(|(file, line)| Some((self.loaded.module.files.get(&file)?, line))) {
            Some((file, line)) => format!("`{text}` ({}:{line})", file.rsplit('/').next().unwrap_or(file)),
            None => format!("`{text}`"),
        }
    }

    fn declare(&mut self, decl: &Decl) -> Result {
        let symbol = match decl.space {
            Space::Reg if decl.numbered => {
                let scope = self.scopes.last_mut().expect("inside a scope");
                scope.numbered.insert(decl.name.clone(), decl.ty == Ty::Pred);
                return Ok(());
            }
            Space::Reg => self.new_variable(decl.ty == Ty::Pred),
            Space::Local | Space::Param => {
                let offset = self.local_top.next_multiple_of(decl.align);
                self.local_top = offset + decl.bytes;
                self.kernel.local_bytes = self.kernel.local_bytes.max(self.local_top);
                Symbol::Address(LOCAL_WINDOW + offset as u64)
            }
            Space::Shared => Symbol::Address(self.place_shared(decl)),
            _ => fail!(NotSupported, "unsupported declaration of `{}` inside a function", decl.name),
        };
        self.define(&decl.name, symbol);
        Ok(())
    }

    fn place_shared(&mut self, decl: &Decl) -> u64 {
        if decl.bytes == 0 {
            return DYNAMIC_SHARED;
        }
        *self.shared.entry(decl.name.clone()).or_insert_with(|| {
            // 32 bytes is what `wmma` asks for, and in practice it is given arrays declared with less.
            let offset = self.kernel.next_shared(decl.align.max(32));
            self.kernel.shared.push((offset, decl.bytes));
            offset as u64
        })
    }

    fn instruction(&mut self, instruction: &Instruction, text: &str) -> Result {
        let guard = instruction.guard.as_ref().map_or(Ok(Pred::TRUE), |g| self.predicate(g))?;
        let op = match (instruction.opcode.trim_end_matches(".uni"), &instruction.operands[..]) {
            ("bra", [target]) => Op::Branch(self.label(target)?),
            ("brx.idx", [index, Operand::Name(table, _)]) => {
                let Symbol::Targets(names) = self.lookup(table)? else { fail!(InvalidPtx, "not a branch table") };
                let targets = names.iter().map(|name| self.label(name)).collect::<Result<_>>()?;
                Op::Switch(self.source(index, Ty::U(32))?, targets)
            }
            ("ret", []) => self.calls.last().map_or(Op::Exit, |call| Op::Branch(call.1)),
            ("exit", []) => Op::Exit,
            ("call", operands) => return self.call(guard, operands, text),
            _ => isa::decode(self, instruction)?,
        };
        self.emit(guard, op, text.to_string());
        Ok(())
    }

    fn call(&mut self, guard: Pred, operands: &[Operand], text: &str) -> Result {
        let (results, name, arguments) = match operands {
            [Operand::List(r), Operand::Name(name, _), Operand::List(a)] => (&r[..], name, &a[..]),
            [Operand::List(r), Operand::Name(name, _)] => (&r[..], name, &[][..]),
            [Operand::Name(name, _), Operand::List(a)] => (&[][..], name, &a[..]),
            [Operand::Name(name, _)] => (&[][..], name, &[][..]),
            _ => fail!(NotSupported, "indirect calls are unsupported"),
        };
        let mut slots = Vec::new();
        for operand in results.iter().chain(arguments) {
            match self.symbol(operand)? {
                Symbol::Address(address) => slots.push(address),
                _ => fail!(NotSupported, "call arguments outside .param space are unsupported"),
            }
        }
        let module = &self.loaded.module;
        let Some((function, body)) = module.functions.get(name).and_then(|f| Some((f, f.body?))) else {
            let op = isa::system_call(name, slots)?;
            self.emit(guard, op, text.to_string());
            return Ok(());
        };
        if self.calls.iter().any(|call| call.0 == *name) {
            fail!(NotSupported, "recursion is unsupported");
        }
        let end = self.new_label();
        if guard != Pred::TRUE {
            self.emit(guard.inverted(), Op::Branch(end), text.to_string());
        }
        let caller = std::mem::replace(&mut self.scopes, vec![Scope::default()]);
        for (formal, address) in function.returns.iter().chain(&function.params).zip(slots) {
            self.define(&formal.name, Symbol::Address(address));
        }
        self.calls.push((name.clone(), end));
        self.block(&module.body(body)?)?;
        self.calls.pop();
        self.scopes = caller;
        self.labels[end] = self.kernel.code.len();
        Ok(())
    }

    fn lookup(&mut self, name: &str) -> Result<Symbol> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        for depth in (0..self.scopes.len()).rev() {
            if let Some(symbol) = self.scopes[depth].names.get(name) {
                return Ok(symbol.clone());
            }
            if let Some(&predicate) = self.scopes[depth].numbered.get(prefix).filter(|_| prefix != name) {
                let symbol = self.new_variable(predicate);
                self.scopes[depth].names.insert(name.to_string(), symbol.clone());
                return Ok(symbol);
            }
        }
        if let Some(&reg) = self.specials.get(name) {
            return Ok(Symbol::Reg(reg));
        }
        if let Some(special) = isa::special_register(name) {
            let reg = self.new_reg();
            self.specials.insert(name.to_string(), reg);
            self.kernel.specials.push((reg, special));
            return Ok(Symbol::Reg(reg));
        }
        if let Some(global) = self.loaded.globals.get(name) {
            return Ok(Symbol::Address(global.0));
        }
        match self.loaded.module.variables.iter().find(|v| v.name == name) {
            Some(decl) => Ok(Symbol::Address(self.place_shared(decl))),
            None => fail!(NotSupported, "unsupported special register, function pointer or unknown name `{name}`"),
        }
    }

    fn symbol(&mut self, operand: &Operand) -> Result<Symbol> {
        match operand {
            Operand::Name(name, _) => self.lookup(name),
            Operand::List(one) if one.len() == 1 => self.symbol(&one[0]),
            _ => fail!(NotSupported, "unsupported operand {operand:?}"),
        }
    }

    fn label(&mut self, operand: &Operand) -> Result<usize> {
        match self.symbol(operand)? {
            Symbol::Label(label) => Ok(label),
            _ => fail!(InvalidPtx, "{operand:?} is not a label"),
        }
    }

    pub fn constant(&mut self, value: u64) -> Reg {
        if !self.kernel.constants.contains_key(&value) {
            let reg = self.new_reg();
            self.kernel.constants.insert(value, reg);
        }
        self.kernel.constants[&value]
    }

    pub fn source(&mut self, operand: &Operand, ty: Ty) -> Result<Reg> {
        if let Some(value) = literal(operand, ty) {
            return Ok(self.constant(value));
        }
        let offset = match operand {
            Operand::Name(_, offset) => *offset as u64,
            Operand::List(one) if one.len() == 1 => return self.source(&one[0], ty),
            _ => 0,
        };
        match self.symbol(operand)? {
            Symbol::Reg(reg) if offset == 0 => Ok(reg),
            Symbol::Address(address) => {
                if address == DYNAMIC_SHARED {
                    self.dynamic_shared.insert(address.wrapping_add(offset));
                }
                Ok(self.constant(address.wrapping_add(offset)))
            }
            _ => fail!(NotSupported, "unsupported source operand {operand:?}"),
        }
    }

    pub fn destination(&mut self, operand: &Operand) -> Result<Reg> {
        if matches!(operand, Operand::Name(name, _) if name == "_") {
            return Ok(Reg::SINK);
        }
        match self.symbol(operand)? {
            Symbol::Reg(reg) => Ok(reg),
            _ => fail!(InvalidPtx, "{operand:?} is not a register"),
        }
    }

    pub fn sources(&mut self, operand: &Operand, ty: Ty) -> Result<Vec<Reg>> {
        flatten(operand.clone()).iter().map(|item| self.source(item, ty)).collect()
    }

    pub fn destinations(&mut self, operand: &Operand) -> Result<Vec<Reg>> {
        flatten(operand.clone()).iter().map(|item| self.destination(item)).collect()
    }

    pub fn predicate(&mut self, operand: &Operand) -> Result<Pred> {
        match operand {
            Operand::Int(0) => Ok(Pred::TRUE.inverted()),
            Operand::Int(_) => Ok(Pred::TRUE),
            Operand::Name(name, _) if name == "_" => Ok(Pred::SINK),
            Operand::Not(name) => Ok(self.predicate(&Operand::Name(name.clone(), 0))?.inverted()),
            _ => match self.symbol(operand)? {
                Symbol::Pred(pred) => Ok(pred),
                _ => fail!(InvalidPtx, "{operand:?} is not a predicate"),
            },
        }
    }

    /// `[base + offset]`, and whether the base is the same in every thread.
    pub fn address(&mut self, operand: &Operand) -> Result<(Reg, u64, bool)> {
        let Operand::Address(inner) = operand else { fail!(InvalidPtx, "{operand:?} is not an address") };
        match (&**inner, self.symbol(inner)) {
            (Operand::Name(_, offset), Ok(Symbol::Reg(reg))) => Ok((reg, *offset as u64, false)),
            _ => Ok((self.source(inner, Ty::U(64))?, 0, true)),
        }
    }
}
