//! Finds the offsets of a few struct members in the kernel's type information, as <linux/btf.h> lays it out.
//!
//! A general parser builds all 150,000 types first. That takes 60 MiB, and a restart often comes when memory is short.

use std::collections::HashMap;
use std::ffi::CStr;

const MAGIC: u16 = 0xeb9f;
/// A type starts with three words: its name, its kind and member count, and its size or the type that it stands for.
const HEAD_WORDS: usize = 3;
/// Its name, its type, and its offset in bits.
const MEMBER_WORDS: usize = 3;
/// Of typedefs and of anonymous members. It ends a loop in damaged input.
const MAX_NESTING: usize = 16;

const INT: u32 = 1;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

type Word = [u8; 4];

pub struct Btf<'a> {
    /// Type n is at index n - 1.
    types: Vec<&'a [Word]>,
    strings: &'a [u8],
    structs: HashMap<&'a [u8], u32>,
}

fn word(words: &[Word], index: usize) -> u32 {
    u32::from_ne_bytes(words[index])
}

fn kind(record: &[Word]) -> u32 {
    word(record, 1) >> 24 & 0x7f
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Btf<'a>> {
        let header = bytes.strip_prefix(&MAGIC.to_ne_bytes()).and(bytes.as_chunks().0.get(..6))?;
        let section = |at: usize| {
            bytes.get(word(header, 1) as usize + word(header, at) as usize..)?.get(..word(header, at + 1) as usize)
        };
        let mut btf = Btf { types: Vec::new(), strings: section(4)?, structs: HashMap::new() };
        let mut rest = section(2)?.as_chunks().0;
        while rest.len() >= HEAD_WORDS {
            let (kind, count) = (kind(rest), word(rest, 1) as usize & 0xff_ffff);
            let more_words = match kind {
                INT | VAR | DECL_TAG => 1,
                ARRAY => 3,
                STRUCT | UNION | DATASEC | ENUM64 => 3 * count,
                ENUM | FUNC_PROTO => 2 * count,
                ..=ENUM64 => 0,
                // A newer kind has an unknown length. What is needed may well have come before it.
                _ => break,
            };
            let record = rest.split_off(..HEAD_WORDS + more_words)?;
            btf.types.push(record);
            if kind == STRUCT {
                btf.structs.entry(btf.name(record)?).or_insert(btf.types.len() as u32);
            }
        }
        Some(btf)
    }

    /// In bytes. `path` is as in C: `f_path.dentry`.
    pub fn offset_of(&self, structure: &str, path: &str) -> Option<u32> {
        let (mut id, mut bits) = (*self.structs.get(structure.as_bytes())?, 0_u32);
        for name in path.split('.') {
            let (member_id, member_bits) = self.member(id, name.as_bytes(), MAX_NESTING)?;
            id = member_id;
            bits = bits.checked_add(member_bits)?;
        }
        bits.is_multiple_of(8).then_some(bits / 8)
    }

    fn name(&self, record: &[Word]) -> Option<&'a [u8]> {
        CStr::from_bytes_until_nul(self.strings.get(word(record, 0) as usize..)?).ok().map(CStr::to_bytes)
    }

    /// Its type, and its offset in bits. A bit field is not found.
    fn member(&self, id: u32, wanted: &[u8], nesting: usize) -> Option<(u32, u32)> {
        let (record, nesting) = (self.types.get(id.checked_sub(1)? as usize)?, nesting.checked_sub(1)?);
        match kind(record) {
            TYPEDEF..=RESTRICT | TYPE_TAG => self.member(word(record, 2), wanted, nesting),
            STRUCT | UNION => record[HEAD_WORDS..].chunks_exact(MEMBER_WORDS).find_map(|member| {
                // The top byte is a bit field's width.
                let bits = Some(word(member, 2)).filter(|bits| bits >> 24 == 0)?;
                match self.name(member)? {
                    b"" => self.member(word(member, 1), wanted, nesting).map(|(id, inner)| (id, bits + inner)),
                    name => (name == wanted).then_some((word(member, 1), bits)),
                }
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use btfparse::{Offset, Readable, TypeInformation};
    use monitor_common::Layout;

    use super::Btf;
    use crate::observe::probes::BTF;

    struct InMemory(Vec<u8>);

    impl Readable for InMemory {
        fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
            Ok(std::io::Read::read_exact(&mut &self.0[offset as usize..], buffer)?)
        }
    }

    #[test]
    fn every_offset_agrees_with_a_general_parser_on_this_kernel() {
        let (bytes, oracle) =
            (std::fs::read(BTF).unwrap(), TypeInformation::new(&InMemory(std::fs::read(BTF).unwrap())).unwrap());
        let btf = Btf::parse(&bytes).unwrap();
        Layout::resolve(|structure, path| {
            let (_, expected) = oracle.offset_of(oracle.id_of(structure).unwrap(), path).unwrap();
            assert_eq!(btf.offset_of(structure, path).map(Offset::ByteOffset), Some(expected), "{structure}.{path}");
            Ok::<u32, ()>(0)
        })
        .unwrap();
        assert_eq!(btf.offset_of("task_struct", "no_such_member"), None);
        assert_eq!(btf.offset_of("task_struct", "in_execve"), None, "it is a bit field");
        assert!(Btf::parse(&bytes[..bytes.len() / 2]).is_none() && Btf::parse(&bytes[1..]).is_none());
    }
}
