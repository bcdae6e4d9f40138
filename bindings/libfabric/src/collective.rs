//! Sets of addresses, the groups that they join, and the collectives that the switches combine.

use std::sync::Mutex;

use messages::{Buffer, GroupId, Reduction};

use crate::atomic::{Numbers, arithmetic, datatype};
use crate::attached::Context;
use crate::domain::Member;
use crate::endpoint::EndpointObject as Ep;
use crate::ffi::{
    Bytes, Closing, Items, Object, Out, Result, Span, Unused, UserContext, ensure, head, lock,
    table,
};
use crate::sys::*;
use crate::transfer::{Call, keep};
use crate::vector::{NO_ADDRESS, VectorObject};

/// In one call.
const MAX_BYTES: usize = 16 << 20;
const MAX_MEMBERS: usize = 1 << 20;

type Set = Object<fid_av_set, Mutex<Vec<fi_addr_t>>>;

pub fn open_set(
    vector: &VectorObject,
    attributes: Items<fi_av_set_attr>,
    out: Out<*mut fid_av_set>,
    context: UserContext,
) -> Result<()> {
    let &fi_av_set_attr { start_addr, end_addr, stride, flags, .. } = attributes.get()?;
    let is_chosen = |index: &fi_addr_t| {
        flags & FI_UNIVERSE != 0
            || (start_addr..=end_addr).contains(index)
                && (index - start_addr).is_multiple_of(stride)
    };
    let members: Vec<_> =
        vector.domain.lock().resources.vectors[vector.key].all().filter(is_chosen).collect();
    fn edit(
        set: &Set,
        others: Vec<fi_addr_t>,
        change: fn(&mut Vec<fi_addr_t>, Vec<fi_addr_t>),
    ) -> Result<()> {
        change(&mut lock(set), others);
        Ok(())
    }
    fn members_of(set: &Set) -> Vec<fi_addr_t> {
        lock(set).clone()
    }
    fn add(members: &mut Vec<fi_addr_t>, mut others: Vec<fi_addr_t>) {
        others.retain(|other| !members.contains(other));
        members.append(&mut others);
    }
    fn subtract(members: &mut Vec<fi_addr_t>, others: Vec<fi_addr_t>) {
        members.retain(|member| !others.contains(member));
    }
    let head = fid_av_set {
        fid: head(
            FI_CLASS_AV_SET,
            context,
            table!(fi_ops { close: |it: Closing<Set>| it.close(|_| Ok(())), }, without bind control ops_open),
        ),
        ops: table!(fi_ops_av_set {
            set_union: |set: &Set, other: &Set| edit(set, members_of(other), add),
            intersect: |set: &Set, other: &Set| edit(set, members_of(other), |members, others| {
                members.retain(|it| others.contains(it))
            }),
            diff: |set: &Set, other: &Set| edit(set, members_of(other), subtract),
            insert: |set: &Set, index: fi_addr_t| edit(set, vec![index], add),
            remove: |set: &Set, index: fi_addr_t| edit(set, vec![index], subtract),
            // A join needs no group above it, so this stands for none.
            addr: |_: Unused, out: Out<fi_addr_t>| Result::Ok(NO_ADDRESS).map(|none| out.set(none)),
        }),
    };
    Object::open(head, Mutex::new(members), &out);
    Ok(())
}

/// A group, as the program has it. Its endpoint may be closed first.
type Group = Object<fid_mc, Member>;

pub fn join(
    ep: &Ep,
    address: Bytes,
    flags: u64,
    out: Out<*mut fid_mc>,
    user: UserContext,
) -> Result<()> {
    ensure(flags & FI_COLLECTIVE != 0, FI_ENOSYS)?;
    let set = Set::of(address.cast::<fi_collective_addr>().get()?.set.cast(), FI_CLASS_AV_SET)
        .ok_or(FI_EINVAL)?;
    ep.operate(|attached, resources| {
        ensure(attached.bindings.events.is_some(), FI_ENOEQ)?;
        let vector = &resources.vectors[attached.bindings.vector.ok_or(FI_ENOAV)?];
        let members: Vec<_> =
            lock(set).iter().map(|&index| vector.name(index)).collect::<Result<_>>()?;
        let group = attached.endpoint.join(&members).ok_or(FI_EINVAL)?.map_err(|_| FI_ENOSPC)?;
        let head = fid_mc {
            fid: head(
                FI_CLASS_MC,
                user,
                table!(fi_ops { close: leave, }, without bind control ops_open),
            ),
            fi_addr: group.0,
        };
        let subject =
            Object::open(head, Member { domain: ep.domain.clone(), key: ep.key }, &out).cast();
        // A barrier shows that every member has joined.
        let posted = attached.endpoint.post_collective(
            group,
            Reduction::Barrier,
            None,
            None,
            Context { user, flags: FI_MULTICAST, subject },
        );
        ensure(posted == Some(Ok(())), FI_EOTHER)
    })
}

fn leave(group: Closing<Group>) -> Result<()> {
    group.close(|group| {
        group
            .domain
            .lock()
            .endpoints
            .get_mut(group.key)
            .into_iter()
            .for_each(|it| it.endpoint.leave(GroupId(group.head.fi_addr)));
        Ok(())
    })
}

fn reduction(
    collective: fi_collective_op,
    kind: fi_datatype,
    operator: fi_op,
) -> Result<Reduction> {
    match collective {
        FI_BARRIER => Ok(Reduction::Barrier),
        FI_BROADCAST => datatype(kind).map(|_| Reduction::Broadcast),
        FI_ALLREDUCE => arithmetic(kind, operator).and_then(|it| {
            ensure(it.operator.reduces(), FI_EOPNOTSUPP).map(|()| Reduction::Reduce(it))
        }),
        _ => Err(FI_ENOSYS),
    }
}

pub fn query(
    _: Unused,
    collective: fi_collective_op,
    attributes: Items<fi_collective_attr>,
    _: Unused,
) -> Result<()> {
    let asked = *attributes.get()?;
    reduction(collective, asked.datatype, asked.op)?;
    let size = datatype(asked.datatype).map_or(1, |it| it.size());
    attributes.set(fi_collective_attr {
        datatype_attr: fi_atomic_attr { count: MAX_BYTES / size, size },
        max_members: MAX_MEMBERS,
        mode: 0,
        ..asked
    });
    Ok(())
}

/// The `peer` of `call` is the group. With a `root`, only that member has an input, and it has no output.
fn start(
    ep: &Ep,
    reduction: Reduction,
    [input, output]: [Span; 2],
    root: Option<fi_addr_t>,
    call: Call,
) -> Result<()> {
    ensure(input.bytes().len() == output.bytes().len(), FI_EINVAL)?;
    ensure(input.bytes().len() <= MAX_BYTES, FI_EMSGSIZE)?;
    ep.operate(|attached, resources| {
        let (flags, context) = call.resolve(attached.bindings.transmit, FI_COLLECTIVE);
        ensure(flags & FI_TRIGGER == 0, FI_EBADFLAGS)?;
        let is_root = root
            .map(|root| attached.address(root, resources))
            .transpose()?
            .map(|root| root == attached.endpoint.terms().name.address);
        let (input, output) = (
            (is_root != Some(false)).then(|| keep(input, flags)).transpose()?,
            (is_root != Some(true)).then_some(output),
        );
        attached
            .endpoint
            .post_collective(GroupId(call.peer), reduction, input, output, context)
            .ok_or(FI_EINVAL)?
            .map_err(|_| FI_EAGAIN)
    })
}

fn barrier(ep: &Ep, call: Call) -> Result<()> {
    start(ep, Reduction::Barrier, [Span::EMPTY; 2], None, call)
}

fn broadcast(
    ep: &Ep,
    numbers: Numbers,
    root: fi_addr_t,
    kind: fi_datatype,
    call: Call,
) -> Result<()> {
    let buffer = numbers.span(datatype(kind)?)?;
    start(ep, Reduction::Broadcast, [buffer.clone(), buffer], Some(root), call)
}

fn allreduce(
    ep: &Ep,
    [input, output]: [Numbers; 2],
    kind: fi_datatype,
    operator: fi_op,
    call: Call,
) -> Result<()> {
    start(
        ep,
        reduction(FI_ALLREDUCE, kind, operator)?,
        [input.span(datatype(kind)?)?, output.span(datatype(kind)?)?],
        None,
        call,
    )
}

fn any(
    ep: &Ep,
    message: Items<fi_msg_collective>,
    result: Items<fi_ioc>,
    _: Unused,
    results: usize,
    flags: u64,
) -> Result<()> {
    let it = message.get()?;
    let (call, input) = (Call::given(it.coll_addr, it.context, 0, flags), || {
        Numbers::of_vector(&Items::within(it.msg_iov), it.iov_count)
    });
    match reduction(it.coll, it.datatype, it.op)? {
        Reduction::Barrier => barrier(ep, call),
        Reduction::Broadcast => broadcast(ep, input()?, it.root_addr, it.datatype, call),
        Reduction::Reduce(_) => allreduce(
            ep,
            [input()?, Numbers::of_vector(&result, results)?],
            it.datatype,
            it.op,
            call,
        ),
    }
}

pub fn functions() -> *mut fi_ops_collective {
    table!(fi_ops_collective {
        barrier: |ep: &Ep, group: u64, context: UserContext| barrier(ep, Call::usual(group, context)),
        barrier2: |ep: &Ep, group: u64, flags: u64, context: UserContext| barrier(ep, Call::given(group, context, 0, flags)),
        broadcast: |ep: &Ep, start: Bytes, count: usize, _: Unused, group: u64, root: u64, kind: u32, flags: u64, context: UserContext| {
            broadcast(ep, Numbers(start, count), root, kind, Call::given(group, context, 0, flags))
        },
        allreduce: |ep: &Ep, input: Bytes, count: usize, _: Unused, output: Bytes, _: Unused, group: u64, kind: u32, operator: u32, flags: u64, context: UserContext| {
            allreduce(ep, [Numbers(input, count), Numbers(output, count)], kind, operator, Call::given(group, context, 0, flags))
        },
        msg: any,
    }, without alltoall allgather reduce_scatter reduce scatter gather)
}
