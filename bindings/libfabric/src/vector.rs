//! Address vectors. Both of libfabric's kinds are tables here.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int};

use fnv::FnvHashMap;
use messages::{Address, Name};

use crate::collective;
use crate::domain::{DomainObject, Member};
use crate::ffi::{
    Bytes, Closing, Items, Object, Out, Result, Unused, UserContext, ensure, head, table,
};
use crate::sys::*;

/// `FI_ADDR_UNSPEC` and `FI_ADDR_NOTAVAIL`, which bindgen cannot read.
pub const NO_ADDRESS: fi_addr_t = fi_addr_t::MAX;

#[derive(Default)]
pub struct Vector {
    names: Vec<Option<Name>>,
    vacant: BTreeSet<usize>,
    indexes: FnvHashMap<Address, fi_addr_t>,
}

impl Vector {
    pub fn name(&self, index: fi_addr_t) -> Result<Name> {
        self.names.get(index as usize).copied().flatten().ok_or(FI_EINVAL)
    }

    pub fn index_of(&self, address: Address) -> Option<fi_addr_t> {
        self.indexes.get(&address).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = fi_addr_t> {
        (0..self.names.len() as fi_addr_t).filter(|&index| self.name(index).is_ok())
    }

    fn insert(&mut self, name: Name) -> fi_addr_t {
        let index = self.vacant.pop_first().unwrap_or(self.names.len());
        self.names.resize(self.names.len().max(index + 1), None);
        self.names[index] = Some(name);
        self.indexes.insert(name.address, index as fi_addr_t);
        index as fi_addr_t
    }
}

pub type VectorObject = Object<fid_av, Member>;

pub fn open(
    domain: &DomainObject,
    attributes: Items<fi_av_attr>,
    out: Out<*mut fid_av>,
    context: UserContext,
) -> Result<()> {
    let asked = *attributes.get()?;
    ensure(
        asked.name.is_null() && asked.flags & FI_EVENT == 0 && asked.rx_ctx_bits == 0,
        FI_ENOSYS,
    )?;
    if asked.type_ == FI_AV_UNSPEC {
        attributes.set(fi_av_attr { type_: FI_AV_TABLE, ..asked });
    }
    let head = fid_av {
        fid: head(
            FI_CLASS_AV,
            context,
            table!(fi_ops { close: close, }, without bind control ops_open),
        ),
        ops: table!(fi_ops_av { insert: insert, remove: remove, lookup: look_up, straddr: describe, av_set: collective::open_set, }, without insertsvc insertsym),
    };
    domain.add(head, &out, |state| state.resources.vectors.insert(Vector::default()))
}

fn close(vector: Closing<VectorObject>) -> Result<()> {
    vector.close(|vector| {
        let mut state = vector.domain.lock();
        ensure(
            state.endpoints.iter().all(|(_, it)| it.bindings.vector != Some(vector.key)),
            FI_EBUSY,
        )?;
        state.resources.vectors.remove(vector.key);
        Ok(())
    })
}

fn insert(
    object: &VectorObject,
    names: Bytes,
    count: usize,
    indexes: Out<fi_addr_t>,
    flags: u64,
    errors: Bytes,
) -> Result<usize> {
    ensure(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
    let (vector, mut inserted) = (&mut object.domain.lock().resources.vectors[object.key], 0);
    for (nth, &bytes) in names.cast().slice(count)?.iter().enumerate() {
        let index = Name::from_bytes(bytes).map(|name| vector.insert(name));
        indexes.set_nth(nth, index.unwrap_or(NO_ADDRESS));
        if flags & FI_SYNC_ERR != 0 {
            errors.cast().set_nth(nth, index.map_or(FI_EINVAL as c_int, |_| 0));
        }
        inserted += usize::from(index.is_some());
    }
    Ok(inserted)
}

fn remove(object: &VectorObject, indexes: Items<fi_addr_t>, count: usize, _: Unused) -> Result<()> {
    let vector = &mut object.domain.lock().resources.vectors[object.key];
    for &index in indexes.slice(count)? {
        let address = vector.name(index)?.address;
        vector.names[index as usize] = None;
        vector.vacant.insert(index as usize);
        if vector.index_of(address) == Some(index) {
            vector.indexes.remove(&address);
        }
    }
    Ok(())
}

fn look_up(vector: &VectorObject, index: fi_addr_t, out: Bytes, room: Out<usize>) -> Result<()> {
    out.fill(&room, &vector.domain.lock().resources.vectors[vector.key].name(index)?.to_bytes())
        .map(drop)
}

fn describe(_: Unused, name: Bytes, out: Out<c_char>, room: Out<usize>) -> *const c_char {
    let name = name.cast().get().ok().and_then(|&bytes| Name::from_bytes(bytes));
    let (text, len) = (
        name.map_or("no address\0".into(), |name| format!("{}\0", name.address)),
        room.get().copied().unwrap_or(0),
    );
    if out.cast().fill(&room, text.as_bytes()) == Ok(false) && len > 0 {
        out.set_nth(len - 1, 0);
    }
    out.get().map_or(std::ptr::null(), std::ptr::from_ref)
}
