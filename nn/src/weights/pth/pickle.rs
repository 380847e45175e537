//! Python's pickle machine, protocols 2 to 5, without the part that runs code.
//!
//! Where Python would import a name and call it, this records the name and the arguments. Objects name each other by
//! their place in one list, so sharing, cycles and depth cost nothing: time and memory follow the file's length.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Index;

use candle_core::{Error, Result, bail};

/// An object's place in its [`Pickle`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Id(usize);

pub(super) enum Object<'a> {
    Int(i64),
    Text(Cow<'a, str>),
    /// A tuple or a list.
    Sequence(Vec<Id>),
    /// A class or a function. Both parts are text.
    Global {
        module: Id,
        name: Id,
    },
    /// The result of a call, with the items that were then set on it. A plain dict has no call.
    Instance {
        call: Option<Call>,
        items: Vec<(Id, Id)>,
    },
    /// A reference to something outside the pickle.
    Persistent(Id),
    /// A value that has no bearing on tensors, such as a float, a set or `None`.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    callable: Id,
    arguments: Id,
}

pub(super) struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    pub(super) root: Id,
    /// The bytes that it took.
    pub(super) len: usize,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle off the front of `input`.
    pub(super) fn read(input: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine { input, ..Machine::default() };
        let root = machine.run();
        let len = input.len() - machine.input.len();
        *input = machine.input;
        match root {
            Ok(root) => Ok(Self { objects: machine.objects, root, len }),
            Err(error) => bail!("the checkpoint's pickle is damaged at byte {len}: {error}"),
        }
    }

    /// What each persistent reference holds.
    pub(super) fn references(&self) -> impl Iterator<Item = Id> {
        self.objects.iter().filter_map(|object| if let Object::Persistent(id) = *object { Some(id) } else { None })
    }

    pub(super) fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self[id] { Some(text) } else { None }
    }

    pub(super) fn count(&self, id: Id) -> Option<usize> {
        if let Object::Int(value) = self[id] { value.try_into().ok() } else { None }
    }

    pub(super) fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(elements) = &self[id] { Some(elements) } else { None }
    }

    /// The module and the name of a class or a function.
    pub(super) fn global(&self, id: Id) -> Option<(&str, &str)> {
        let Object::Global { module, name } = self[id] else { return None };
        self.text(module).zip(self.text(name))
    }

    /// The class or the function that made an object, and its arguments.
    pub(super) fn call(&self, id: Id) -> Option<((&str, &str), &[Id])> {
        let Object::Instance { call: Some(Call { callable, arguments }), .. } = self[id] else { return None };
        self.global(callable).zip(self.sequence(arguments))
    }

    /// The keys and values of a dict of any class. Other objects have none.
    pub(super) fn items(&self, id: Id) -> impl Iterator<Item = (Id, Id)> {
        let set = if let Object::Instance { items, .. } = &self[id] { &items[..] } else { &[] };
        // Python 2 passes an ordered dict its items as a list of pairs.
        let passed = match self.call(id) {
            Some((("collections", "OrderedDict"), &[pairs])) => self.sequence(pairs).unwrap_or_default(),
            _ => &[],
        };
        let pair = |&pair: &Id| self.sequence(pair)?.first_chunk().map(|&[key, value]| (key, value));
        passed.iter().map_while(pair).chain(set.iter().copied())
    }
}

impl<'a> Index<Id> for Pickle<'a> {
    type Output = Object<'a>;

    fn index(&self, Id(at): Id) -> &Object<'a> {
        &self.objects[at]
    }
}

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    /// The heights of the stack at which a run of elements starts.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Machine<'a> {
    fn run(&mut self) -> Result<Id> {
        loop {
            match self.take(1)?[0] {
                b'.' => return self.pop(),
                opcode => {
                    if let Some(object) = self.step(opcode)? {
                        let id = self.add(object);
                        self.stack.push(id);
                    }
                }
            }
        }
    }

    /// Carries out an opcode, and returns the object that it makes, if any. The comments have Python's names.
    fn step(&mut self, opcode: u8) -> Result<Option<Object<'a>>> {
        let text = |bytes| Object::Text(String::from_utf8_lossy(bytes));
        let instance =
            |callable, arguments| Object::Instance { call: Some(Call { callable, arguments }), items: vec![] };
        Ok(Some(match opcode {
            b'N' | 0x88 | 0x89 | 0x8f => Object::Other, // NONE, NEWTRUE, NEWFALSE, EMPTY_SET
            b'K' => Object::Int(self.number(1)? as i64), // BININT1
            b'M' => Object::Int(self.number(2)? as i64), // BININT2
            b'J' => integer(self.take(4)?),             // BININT
            0x8a => integer(self.counted(1)?),          // LONG1
            0x8b => integer(self.counted(4)?),          // LONG4
            // INT, with which Python 2 writes the integers between 32 and 64 bits
            b'I' => String::from_utf8_lossy(self.line()?).parse().map_or(Object::Other, Object::Int),
            b'U' | 0x8c => text(self.counted(1)?), // SHORT_BINSTRING, SHORT_BINUNICODE
            b'T' | b'X' => text(self.counted(4)?), // BINSTRING, BINUNICODE
            0x8d => text(self.counted(8)?),        // BINUNICODE8
            b'G' => self.take(8).map(|_| Object::Other)?, // BINFLOAT
            b'C' => self.counted(1).map(|_| Object::Other)?, // SHORT_BINBYTES
            b'B' => self.counted(4).map(|_| Object::Other)?, // BINBYTES
            0x8e | 0x96 => self.counted(8).map(|_| Object::Other)?, // BINBYTES8, BYTEARRAY8
            0x82..=0x84 => self.take(1 << (opcode - 0x82)).map(|_| Object::Other)?, // EXT1, EXT2, EXT4
            0x91 => self.pop_marked().map(|_| Object::Other)?, // FROZENSET
            b')' | b']' => Object::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b't' => Object::Sequence(self.pop_marked()?), // TUPLE
            b'}' => Object::Instance { call: None, items: Vec::new() }, // EMPTY_DICT
            b'Q' => Object::Persistent(self.pop()?), // BINPERSID
            // GLOBAL
            b'c' => {
                let (module, name) = (text(self.line()?), text(self.line()?));
                Object::Global { module: self.add(module), name: self.add(name) }
            }
            0x93 => self.pop_many(2).map(|parts| Object::Global { module: parts[0], name: parts[1] })?, // STACK_GLOBAL
            b'R' | 0x81 => self.pop_many(2).map(|parts| instance(parts[0], parts[1]))?, // REDUCE, NEWOBJ
            0x92 => self.pop_many(3).map(|parts| instance(parts[0], parts[1]))?,        // NEWOBJ_EX
            b'o' => self.pop_marked().map(|_| Object::Instance { call: None, items: Vec::new() })?, // OBJ
            _ => return self.rearrange(opcode).map(|()| None),
        }))
    }

    /// Carries out an opcode that makes no object.
    fn rearrange(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => match self.number(1)? {
                0..=5 => Ok(()),
                protocol => bail!("its protocol is {protocol}, and 5 is the latest known"),
            }, // PROTO
            0x95 => self.take(8).map(drop), // FRAME
            // MARK
            b'(' => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            b'0' | b'b' => self.pop().map(drop), // POP; BUILD, whose state holds attributes rather than items
            b'1' | 0x90 => self.pop_marked().map(drop), // POP_MARK, ADDITEMS
            b'a' => self.pop_many(1).and_then(|elements| self.append(elements)), // APPEND
            b'e' => self.pop_marked().and_then(|elements| self.append(elements)), // APPENDS
            b's' => self.pop_many(2).and_then(|items| self.set_items(&items)), // SETITEM
            b'u' => self.pop_marked().and_then(|items| self.set_items(&items)), // SETITEMS
            b'q' => self.number(1).and_then(|key| self.remember(key)), // BINPUT
            b'r' => self.number(4).and_then(|key| self.remember(key)), // LONG_BINPUT
            0x94 => self.remember(self.memo.len()), // MEMOIZE
            b'h' => self.number(1).and_then(|key| self.recall(key)), // BINGET
            b'j' => self.number(4).and_then(|key| self.recall(key)), // LONG_BINGET
            _ => bail!("{opcode:#04x} is not an opcode that the protocols 2 to 5 write"),
        }
    }

    fn add(&mut self, object: Object<'a>) -> Id {
        self.objects.push(object);
        Id(self.objects.len() - 1)
    }

    /// Only a plain list keeps its elements.
    fn append(&mut self, more: Vec<Id>) -> Result<()> {
        let Id(at) = self.top()?;
        if let Object::Sequence(elements) = &mut self.objects[at] {
            elements.extend(more);
        }
        Ok(())
    }

    fn set_items(&mut self, keys_and_values: &[Id]) -> Result<()> {
        let Id(at) = self.top()?;
        match (&mut self.objects[at], keys_and_values.as_chunks()) {
            (Object::Instance { items, .. }, (pairs, [])) => {
                items.extend(pairs.iter().map(|&[key, value]| (key, value)))
            }
            _ => bail!("it sets items that do not pair up, or on something that has none"),
        }
        Ok(())
    }

    fn remember(&mut self, key: usize) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key: usize) -> Result<()> {
        let Some(&id) = self.memo.get(&key) else { bail!("it refers to object {key}, which it has not stored") };
        self.stack.push(id);
        Ok(())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(underflow)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(underflow)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(underflow)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark)).ok_or_else(underflow)?;
        self.pop_many(count)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.input.split_off(..len).ok_or_else(|| Error::msg("it is cut off"))
    }

    /// An unsigned number of `width` bytes.
    fn number(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rfold(0, |number: usize, &byte| number.saturating_mul(256) | usize::from(byte)))
    }

    /// Bytes that follow their length, which takes `width` bytes.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        self.number(width).and_then(|len| self.take(len))
    }

    fn line(&mut self) -> Result<&'a [u8]> {
        let len = self.input.iter().take_while(|&&byte| byte != b'\n').count();
        Ok(&self.take(len + 1)?[..len])
    }
}

/// From two's complement, the least significant byte first.
fn integer(bytes: &[u8]) -> Object<'static> {
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    match bytes.len() {
        0..=8 => Object::Int(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte))),
        _ => Object::Other,
    }
}

fn underflow() -> Error {
    Error::msg("it takes more from its stack than it has put there")
}
